"""Whether an untrusted host's checkpoint can have come of training its parent."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kinlore.base.tensors import LEARNED_SECTIONS, Array, pack, prefixed, section, unpack
from kinlore.corpus.retention import REMEMBERED_RETURNS
from kinlore.envs.saved_states import without_snapshots
from kinlore.units.kinds.base import require
from kinlore.units.kinds.replay_upload import REPLAY, with_inherited

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf
    from kinlore.units.kinds.learn import AgentSpec

_LARGEST, _LARGEST_STATISTIC = 1e30, 1e151  # The second is of observations, in any units.
_ADAM_STRIDE = 10  # One step moves a weight by at most 7.3 times the rate, for Adam's decays.
_LEAST_RATE_THAT_SHOWS = 1e-6
_STATISTICS = ("moments.mean", "moments.variance", "range.low", "range.high")
_RECENT = "history/recent_returns"
_CHECKED_APART = ("episodes/", f"{REPLAY}/")


def checked_checkpoint(
    conf: "UnitConf", spec: "AgentSpec", data: bytes, inputs: Mapping[str, bytes]
) -> tuple[bytes, Callable[[int], bool]]:
    """Return the checkpoint as it may be stored, and a test for the seeds that it could play."""
    assert spec.parent
    parent, header = unpack(inputs[spec.parent])
    arrays = unpack(data)[0]
    kept = {name: array for name, array in arrays.items() if not name.startswith(_CHECKED_APART)}
    require(_layout(kept) == _layout(parent), "its weights do not have their parent's shapes")
    require(len(kept[_RECENT]) <= REMEMBERED_RETURNS, "it remembers too many returns")
    for name, array in kept.items():
        require(np.isfinite(array).all(), "its weights hold NaN or infinity")
        is_statistic = array.dtype == np.float64 and name.endswith(_STATISTICS)
        most = _LARGEST_STATISTIC if is_statistic else _LARGEST
        least = 0 if name.endswith((".variance", ".count", "/square")) else -most
        require(((array >= least) & (array <= most)).all(), f"its {name} is out of range")
    start = dict(parent)
    if spec.weights:
        given = unpack(inputs[spec.weights])[0]
        start |= {name: given[name] for name in given if name.startswith(LEARNED_SECTIONS)}
    _check_change(conf, spec, start, kept, header["trained"])
    kept |= with_inherited(conf, arrays, parent, spec.target_env_steps - spec.start_env_steps)

    seeds, inherited = conf.assigned_seeds or (), set(parent.get("episodes/seeds", ()))

    def is_assigned(seed: int) -> bool:
        return seed in seeds or seed in inherited

    if episodes := section("episodes", arrays):
        settings = conf.settings
        # An emulator would load a snapshot unchecked, so the next host replays the actions.
        episodes = without_snapshots(
            episodes, conf.facts.action, settings.learner.num_envs, settings.max_episode_steps
        )
        played = episodes["seeds"].tolist()
        require(all(map(is_assigned, played)), "it plays a seed that its unit did not assign")
        kept |= prefixed("episodes", episodes)
    return pack(kept, header), is_assigned


def _layout(arrays: Mapping[str, Array]) -> dict[str, object]:
    return {
        name: (array.ndim if name == _RECENT else array.shape, array.dtype)
        for name, array in arrays.items()
        if not name.startswith(_CHECKED_APART)
    }


def _check_change(
    conf: "UnitConf", spec: "AgentSpec", start: Mapping[str, Array],
    end: Mapping[str, Array], trained: Sequence[str],
) -> None:  # fmt: skip
    learner, rates = conf.settings.learner, spec.hyperparameters
    steps = spec.target_env_steps - spec.start_env_steps
    most = learner.epochs * (steps / learner.minibatch_size + steps / learner.rollout_size + 2)
    updates = int(end["optimiser/steps"]) - int(start["optimiser/steps"])
    require(0 < updates <= most, f"its optimiser took {updates:,} steps")
    moved = max(np.abs(end[name] - start[name]).max(initial=0) for name in trained)
    require(moved or rates.lr < _LEAST_RATE_THAT_SHOWS, "its weights are their parent's")
    stride = _ADAM_STRIDE + rates.weight_decay * max(abs(start[n]).max(initial=0) for n in trained)
    require(moved <= stride * rates.lr * updates, "its weights moved further than they can")
    # Both moments are averages of clipped gradients. A huge one would stop all later learning.
    for name, power in (("optimiser/mean", 2), ("optimiser/square", 1)):
        before, after = (
            math.sqrt(np.sum(arrays[name].astype(np.float64) ** power)) for arrays in (start, end)
        )
        require(after <= 2 * max(before, rates.max_grad_norm), f"its {name} is out of range")
