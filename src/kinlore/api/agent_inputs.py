"""What a caller hands an agent: one observation or a batch, and their masks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kinlore.base.errors import InputError
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts, Part
from kinlore.envs import codec, spaces


class Inputs(NamedTuple):
    parts: codec.Observations
    masks: Array | None
    is_batch: bool


def input_names(parts: Sequence[Part]) -> list[str]:
    return [".".join(["observation", *map(str, part.path)]) for part in parts]


def read_inputs(facts: EnvFacts, observation: Any, mask: Any) -> Inputs:
    if mask is not None and facts.action.continuous:
        raise InputError("A mask applies to discrete actions only.")
    if mask is None and facts.masks in ("info", "method"):
        method = 'env.get_wrapper_attr("action_masks")()'
        place = 'info["action_mask"]' if facts.masks == "info" else method
        raise InputError(
            "This agent learned with action masks, and would play illegal actions without one. "
            f"Call act(observation, mask={place})."
        )
    try:
        rows = _rows(facts.parts, observation)
        observations = rows or [observation]
        parts = codec.allocate(facts.parts, len(observations))
        for row, each in enumerate(observations):
            codec.store(facts.parts, parts, row, each)
        codec.check_values(facts.parts, parts)
        if mask is None and not facts.masks:
            return Inputs(parts, None, bool(rows))
        if mask is None:
            given = [codec.mask_in(facts, each) for each in observations]
        else:
            given = _mask_rows(mask, len(rows)) if rows else [mask]
        masks = [codec.read_mask(facts.action, facts.action.choices(), each) for each in given]
        return Inputs(parts, np.stack(masks), bool(rows))
    except ValueError as error:
        raise InputError(f"The agent cannot act: {error}.") from None


def _rows(parts: Sequence[Part], observation: Any) -> list[Any]:
    """Return a batch's observations, or nothing if this is not one."""
    if isinstance(observation, list) and all(isinstance(each, Mapping) for each in observation):
        return observation
    try:
        leaves = spaces.leaves_of(parts, observation)
        axes = [0 if part.kind == "text" else len(part.shape) for part in parts]
        if [np.ndim(leaf) - 1 for leaf in leaves] != axes:
            return []
    except (LookupError, TypeError, ValueError):
        return []  # `store` names the fault.
    if len(sizes := {len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"the parts of the batch have different lengths, {sorted(sizes)}")
    return [spaces.nest(parts, row) for row in zip(*leaves, strict=True)]


def _mask_rows(mask: Any, size: int) -> list[Any]:
    """A vector environment batches a tuple of masks piece by piece, but `call` gives rows."""
    if isinstance(mask, tuple) and all(getattr(piece, "ndim", 0) > 1 for piece in mask):
        mask = list(zip(*mask, strict=False))
    if not np.iterable(mask) or len(rows := list(mask)) != size:
        raise ValueError(f"a batch of {size} observations needs a mask for each")
    return rows
