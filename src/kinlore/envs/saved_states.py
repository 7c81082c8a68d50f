"""Saved states as arrays, for checkpoints and frontiers."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kinlore.base.tensors import Array, check_columns
from kinlore.config.environment import Leaf
from kinlore.envs.actions import Actions
from kinlore.envs.batch import BatchEnv, SavedState

# Kept beside an agent's open episodes: how far from a discovery's end its new ones start.
DISTANCE = "backward_distance"


def saved_states_to_arrays(env: BatchEnv, saved_states: Sequence[SavedState]) -> dict[str, Array]:
    snapshots = [saved_state.snapshot or b"" for saved_state in saved_states]
    return {
        "seeds": np.array([saved_state.seed for saved_state in saved_states], np.int64),
        "returns": np.array([saved_state.total for saved_state in saved_states], np.float64),
        "lengths": np.array([len(saved_state.actions) for saved_state in saved_states], np.int64),
        "actions": _compress(b"".join(state.actions.tobytes() for state in saved_states)),
        "snapshot_format": np.frombuffer(env.snapshot_format.encode(), np.uint8),
        "snapshot_sizes": np.array([len(snapshot) for snapshot in snapshots], np.int64),
        "snapshots": _compress(b"".join(snapshots)),
    }


def saved_states_from_arrays(env: BatchEnv, arrays: Mapping[str, Array]) -> list[SavedState]:
    """Snapshots that another version took are dropped, which leaves the way back by replay."""
    actions = np.frombuffer(zlib.decompress(arrays["actions"].tobytes()), env.actions.dtype)
    actions = actions.reshape(-1, env.actions.space.width)
    usable = arrays["snapshot_format"].tobytes().decode() == env.snapshot_format
    snapshots = zlib.decompress(arrays["snapshots"].tobytes()) if usable else b""
    paths, states = _split(actions, arrays["lengths"]), _split(snapshots, arrays["snapshot_sizes"])
    columns = (arrays["seeds"].tolist(), paths, arrays["returns"].tolist())
    return list(map(SavedState, *columns, [state or None for state in states]))


def _split(whole: Any, sizes: Array) -> list[Any]:
    return [whole[start:end] for start, end in pairwise([0, *np.cumsum(sizes).tolist()])]


def without_snapshots(
    arrays: Mapping[str, Array], action: Leaf, count: int, longest: int
) -> dict[str, Array]:
    """For an untrusted host's saved states. Raise ValueError unless they can be replayed."""
    check_columns(arrays, count, seeds=np.int64, returns=np.float64, lengths=np.int64)
    actions, lengths = Actions(action), arrays["lengths"]
    if not ((lengths >= 0) & (lengths <= longest)).all():
        raise ValueError("an open episode is longer than an episode can be")
    size = int(lengths.sum()) * action.width * actions.dtype.itemsize
    data = zlib.decompressobj().decompress(arrays["actions"].tobytes(), size + 1)
    if len(data) != size or not actions.are_in_space(
        np.frombuffer(data, actions.dtype).reshape(-1, action.width)
    ):
        raise ValueError("an open episode has an action outside its space")
    names = ["seeds", "returns", "lengths"]
    if DISTANCE in arrays:
        check_columns(arrays, 1, **{DISTANCE: np.float64})
        if not 0 <= arrays[DISTANCE][0] <= 2 * longest:
            raise ValueError("its episodes start outside an episode")
        names.append(DISTANCE)
    return {name: arrays[name] for name in names} | {
        "actions": _compress(data),
        "snapshot_format": np.zeros(0, np.uint8),
        "snapshot_sizes": np.zeros(count, np.int64),
        "snapshots": _compress(b""),
    }


def _compress(data: bytes) -> Array:
    return np.frombuffer(zlib.compress(data, level=1), np.uint8)
