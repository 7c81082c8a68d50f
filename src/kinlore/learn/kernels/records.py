"""What Python and the learner's kernels tell each other."""

from collections.abc import Sequence
from typing import NamedTuple

from kinlore.base.native.records import ABSENT, Bytes, Doubles, Floats, Ints, Longs
from kinlore.envs.backends.moves import Controls

# Activations are a matrix with a row for each unit, and a column for each sample of a chunk.
CHUNK = 128
STRIDE = CHUNK + 16  # Rows a power of two apart would compete for the same places in the cache.
MOST_LANES = 32  # Of a vector, on any CPU.

ACTIVATIONS = ("linear", "tanh", "relu", "leaky_relu", "elu", "silu", "gelu")
LINEAR, TANH, RELU, LEAKY_RELU, ELU, SILU, GELU = range(len(ACTIVATIONS))
FLOATS, DOUBLES, TEXT, DISCRETE, GRID = range(5)
POLICY, VALUE, BOTH = 1, 2, 3
METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "imitated")


class Input(NamedTuple):
    """How one part of an observation becomes rows of activations."""

    kind: int
    width: int
    row: int
    rows: int
    mean: Doubles
    scale: Doubles
    offsets: Longs  # From each discrete element's value to its row.


class Layer(NamedTuple):
    weights: int  # Where they begin. The biases follow.
    inputs: int
    outputs: int
    source: int  # The first row of its inputs.
    target: int
    activation: int
    serves: int
    passes_back: int  # Whether its inputs need a gradient.
    shares_inputs: int  # With a later layer, to whose gradient it then adds.
    grid_weights: int
    padded_outputs: int  # The width of those, or 0 if it takes no grid.


class Looks(NamedTuple):
    """Working memory for grids. An entry is one look of one square, which a chunk has met."""

    squares: int  # Of all the grids. The first entries are these, unseen.
    embeddings: Longs  # Where those of each square begin.
    count: Longs  # type: ignore[assignment]  # One number: how many entries there are.
    keys: Ints  # Of each entry: its square times LOOKS, plus its look.
    entry_of_key: Ints
    listed: Ints  # The entries of each column's seen squares, end to end.
    bounds: Longs  # Column c has `listed[bounds[c] : bounds[c + 1]]`.
    by_entry: Floats  # Rows as wide as the layer. A last one holds what all columns share.
    by_column: Floats


class Net(NamedTuple):
    """One agent's network."""

    weights: Floats
    inputs: Sequence[Input]
    input_count: int
    layers: Sequence[Layer]
    layer_count: int
    policy_row: int
    policy_width: int
    value_row: int
    action_width: int
    choices: Longs
    has_masks: int
    log_std: int  # Where it begins, or -1 for discrete actions.
    # Working memory, which a group shares.
    chunk: Longs  # The step of each column.
    activations: Floats
    slopes: Floats
    deltas: Floats  # The loss's gradient with respect to each activation.
    looks: Looks


class Observed(NamedTuple):
    """One part of many observations, under the name of its type."""

    float32: Floats = ABSENT
    float64: Doubles = ABSENT
    int64: Longs = ABSENT
    uint8: Bytes = ABSENT


class Steps(NamedTuple):
    """Each array has a row for each step."""

    parts: Sequence[Observed]
    masks: Bytes = ABSENT
    indices: Longs = ABSENT  # The actions, if they are discrete.
    reals: Floats = ABSENT
    log_probs: Floats = ABSENT
    values: Floats = ABSENT
    advantages: Floats = ABSENT
    returns: Floats = ABSENT


class Inference(NamedTuple):
    """The agents' steps lie end to end."""

    nets: Sequence[Net]
    agents: int
    steps_each: int
    steps: Steps
    wanted: int
    noise: Floats


class Stored(NamedTuple):
    """One part of a twin's observations, and where a rollout keeps it."""

    source: Bytes
    target: Bytes
    size: int  # Of an agent's, in bytes.


class Rollout(NamedTuple):
    acting: Inference
    twin: Sequence[Controls]
    copies: int  # Of each agent.
    parts: Sequence[Stored]
    part_count: int
    # These are [steps, rows].
    rewards: Doubles
    terminated: Bytes
    truncated: Bytes


class Match(NamedTuple):
    """Episodes that are played for a score. A step of `acting` is a row of the twin."""

    acting: Inference
    twin: Sequence[Controls]
    bounds: Longs  # Agent a has the twin's moves from `bounds[a]` up to `bounds[a + 1]`.
    lanes: Longs  # Which of a step's rows of noise each move takes.
    noise: Floats


class Rates(NamedTuple):
    clip_range: float
    entropy_coef: float
    value_coef: float
    imitation_coef: float


class Minibatches(NamedTuple):
    steps: Steps
    order: Longs
    bounds: Longs  # Minibatch m is `order[bounds[m] : bounds[m + 1]]`.


class Adam(NamedTuple):
    lr: float
    max_grad_norm: float
    weight_decay: float
    size: int  # Of each of the next four, in whole vectors.
    gradient: Floats
    weights: Floats
    mean: Floats
    square: Floats
    steps: Longs


class Epoch(NamedTuple):
    """One agent's pass over its rollout."""

    nets: Sequence[Net]
    agent: int
    rates: Rates
    own: Minibatches
    shown: Minibatches  # Steps to imitate.
    adam: Adam
    takes_steps: int  # If not, the gradient is left for `step`.
    sums: Doubles  # Of METRICS.


class Recurrence(NamedTuple):
    """Both are [agents, steps, copies]."""

    values: Doubles
    decays: Doubles
    agents: int
    copies: int
