"""An untrusted host sends back only the rows that it added to a replay buffer.

That spares its line, and it cannot rewrite what other hosts played.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kinlore.base.tensors import Array, prefixed, section
from kinlore.config.sac import LARGEST_STORED, buffer_columns, buffer_rows
from kinlore.envs.codec import LARGEST_VALUE
from kinlore.units.kinds.base import require

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf

REPLAY = "replay"


def without_inherited(
    conf: "UnitConf", checkpoint: Mapping[str, Array], steps: int
) -> dict[str, Array]:
    """Keep the buffer's latest `steps` steps, or all of it if it has no more."""
    if not conf.settings.learner.traits.off_policy:
        return dict(checkpoint)
    buffer = section(REPLAY, checkpoint)
    places = np.flatnonzero(buffer["ahead"])
    first = places[-steps] if len(places) >= steps else 0
    added = {name: buffer[name][first:] for name in buffer_columns(conf.facts)}
    return {**checkpoint, **prefixed(REPLAY, added)}


def with_inherited(
    conf: "UnitConf", checkpoint: Mapping[str, Array], parent: Mapping[str, Array], steps: int
) -> dict[str, Array]:
    """Return the whole buffer. Raise ValueError unless `steps` steps can have given its rows."""
    added, old = section(REPLAY, checkpoint), section(REPLAY, parent)
    require(added.keys() == old.keys(), "its replay buffer does not have its parent's arrays")
    if not old:
        return {}
    columns, ahead = buffer_columns(conf.facts), added["ahead"]
    for name, array in added.items():
        shape = (len(ahead), *old[name].shape[1:]) if name in columns else old[name].shape
        fits = (array.shape, array.dtype) == (shape, old[name].dtype)
        require(fits and _is_in_range(conf, name, array), f"its {REPLAY}/{name} is malformed")
        is_kept = name in columns or not len(old["ahead"]) or (array == old[name]).all()
        require(is_kept, f"its {REPLAY}/{name} is not its parent's")
    capacity, played = buffer_rows(conf.settings.learner, conf.facts), np.count_nonzero(ahead)
    is_whole = played == steps or (played < steps and len(ahead) == capacity)
    require(
        is_whole and len(ahead) <= min(2 * steps, capacity), "its replay buffer is not its steps"
    )
    counts_down = (ahead == np.append(ahead[1:] + 1, 0)) | (ahead == 0)
    require(counts_down.all(), f"its {REPLAY}/ahead is malformed")
    joined = {name: np.concatenate([old[name], added[name]])[-capacity:] for name in columns}
    return prefixed(REPLAY, added | joined)


def _is_in_range(conf: "UnitConf", name: str, array: Array) -> bool:
    kind, _, index = name.partition("/")
    most = LARGEST_VALUE if array.dtype == np.float64 else LARGEST_STORED
    bounds: dict[str, tuple[Any, Any]] = {
        "actions": (-1, 1),
        "terminated": (0, 1),
        "ahead": (0, len(array)),
    }
    low, high = bounds.get(name, (-most, most))
    if kind == "seen" and (part := conf.facts.parts[int(index)]).kind == "discrete":
        low, high = part.bounds()
    values = array.view(np.uint8) if array.dtype == bool else array
    return bool(((values >= low) & (values <= high)).all())
