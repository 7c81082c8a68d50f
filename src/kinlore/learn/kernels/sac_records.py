"""What Python and SAC's kernels tell each other, and the numbers that PyTorch's SAC shares."""

from collections.abc import Sequence
from typing import NamedTuple

from kinlore.base.native.records import Doubles, Floats
from kinlore.learn.kernels.records import Adam

QUANTILES = 16  # That each critic gives of the return.
HUBER_WIDTH = 0.1  # About one step's scaled reward.
POLICY_DELAY = 2  # The critics take this many steps for each of the actor's.
# The bias alone carries a critic's mean value, so it must move as fast as a whole layer can.
BIAS_GAIN = 20.0
NORM_EPSILON = 1e-5
LOG_STD_MIDDLE, LOG_STD_RADIUS = -1.5, 3.5
METRICS = ("critic_loss", "value", "entropy")


class Batches(NamedTuple):
    """Each array is [updates, samples, ...]. Observations are normalised, and rewards scaled."""

    observations: Floats
    actions: Floats
    rewards: Floats
    following: Floats  # The next observations, on which the actor learns too.
    noise: Floats  # Of the actions that it takes there.
    goes_on: Floats  # 0 where the step terminated its episode.
    is_step: Floats  # 0 for a sample that only brings the actor an observation.


class Dense(NamedTuple):
    """A linear layer. Each but a network's last is followed by a ReLU."""

    weights: int  # Where they begin. The biases follow.
    inputs: int
    outputs: int
    source: int  # The first row of its inputs.
    target: int


class Update(NamedTuple):
    """One agent's updates.

    Activations lie in blocks, each with a row for every unit and a column for each of `CHUNK`
    samples. The blocks of the next observations follow those of the observations.
    """

    batches: Batches
    samples: int
    features: int
    action_width: int
    depth: int  # The layers of each network.
    actor_layers: Sequence[Dense]
    critic_layers: Sequence[Dense]  # One critic's after another's.
    critics: int
    dropped: int  # How many of the highest quantiles a target leaves out.
    gamma: float
    target_entropy: float
    log_temperature: int  # Its place among the actor's weights.
    actor: Adam
    critic: Adam
    target: Floats  # The critics' weights, averaged over their last updates.
    target_rate: float
    sums: Doubles  # Of METRICS.
    # Working memory.
    block: int  # The floats of one.
    half: int  # Those of the observations' blocks.
    activations: Floats
    normalised: Floats  # A critic's units before their bias and ReLU.
    deltas: Floats
    inverse_spreads: Floats  # For each row.
    log_probs: Floats
    atoms: Floats  # The targets: for each vector of samples, one for each critic's quantile.
