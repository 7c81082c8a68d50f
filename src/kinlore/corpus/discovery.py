"""A discovery is a seed and a list of actions; this is its form in memory and in files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinlore.base.tensors import Array, check_columns, pack, unpack
from kinlore.config.environment import Leaf
from kinlore.envs.actions import Actions
from kinlore.envs.batch import BatchEnv


@dataclass(frozen=True, slots=True, eq=False)
class Discovery:
    seed: int
    actions: Array  # [steps, width], as executed.
    total: float  # The return.
    finder: str | None = None  # A scout's or an agent's name.
    grew_from: str | None = None  # Whose path a scout went on from, or whose weights an agent had.
    env_version: str | None = None

    def __len__(self) -> int:
        return len(self.actions)


def record(env: BatchEnv, row: int) -> Discovery:
    return Discovery(int(env.seeds[row]), env.actions_of(row), float(env.returns[row]))


def same_return(claimed: float, replayed: float, action: Leaf) -> bool:
    # Continuous dynamics amplify the last bit, which differs between processors.
    return math.isclose(
        claimed, replayed, rel_tol=1e-6, abs_tol=1e-3 if action.continuous else 1e-5
    )


def to_arrays(discoveries: Sequence[Discovery]) -> dict[str, Array]:
    return {
        "seeds": np.array([discovery.seed for discovery in discoveries], np.int64),
        "lengths": np.array([len(discovery) for discovery in discoveries], np.int64),
        "returns": np.array([discovery.total for discovery in discoveries], np.float64),
        "actions": np.concatenate([d.actions for d in discoveries] or [np.zeros((0, 0))]),
    }


def from_arrays(arrays: dict[str, Array]) -> list[Discovery]:
    ends = np.cumsum(arrays["lengths"])
    columns = zip(arrays["seeds"], arrays["lengths"], ends, arrays["returns"], strict=True)
    return [
        Discovery(int(seed), arrays["actions"][end - length : end], float(total))
        for seed, length, end, total in columns
    ]


def checked_from_arrays(arrays: dict[str, Array], action: Leaf, longest: int) -> list[Discovery]:
    """For untrusted ones. Raise ValueError unless they are what `to_arrays` makes of episodes."""
    lengths, actions = arrays["lengths"], arrays["actions"]
    check_columns(arrays, len(lengths), seeds=np.int64, lengths=np.int64, returns=np.float64)
    if not ((lengths > 0) & (lengths <= longest)).all() or lengths.sum() != len(actions):
        raise ValueError(f"a discovery must have 1 to {longest:,} actions")
    if len(lengths) and not Actions(action).are_in_space(actions):
        raise ValueError("a discovery has an action outside its space")
    return from_arrays(arrays)


def pack_discoveries(discoveries: Sequence[Discovery]) -> bytes:
    return pack(to_arrays(discoveries), {"grew_from": [d.grew_from for d in discoveries]})


def unpack_discoveries(data: bytes) -> list[Discovery]:
    arrays, header = unpack(data)
    pairs = zip(from_arrays(arrays), header["grew_from"], strict=True)
    return [replace(discovery, grew_from=name) for discovery, name in pairs]
