"""Play many sequences of actions, and the steps with which several begin only once."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.batch import BatchEnv, SavedState

Label = TypeVar("Label")


def _shared_bytes(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    differences = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return size - (differences.bit_length() + 7) // 8


class Prefixes:
    """Sequences in sorted order, in which each shares the most with one of its neighbours."""

    def __init__(self) -> None:
        self._sorted: list[bytes] = [b""]

    def steps_missing(self, actions: Array) -> int:
        at = bisect.bisect(self._sorted, data := actions.tobytes())
        shared = max(_shared_bytes(data, other) for other in self._sorted[at - 1 : at + 1])
        return len(actions) - shared // (len(data) // len(actions))

    def add(self, actions: Array) -> None:
        bisect.insort(self._sorted, actions.tobytes())


def distinct_steps(sequences: Sequence[Array]) -> int:
    prefixes, steps = Prefixes(), 0
    for actions in sorted(sequences, key=np.ndarray.tobytes):  # Each then goes at the end.
        steps += prefixes.steps_missing(actions)
        prefixes.add(actions)
    return steps


class Branch(Generic[Label]):
    """A sequence, of which another branch plays the steps before `first`."""

    def __init__(self, actions: Array, first: int) -> None:
        self.actions, self.first = actions, first
        # By the number of steps taken: the branches that leave there, and the sequences that end.
        self.forks: defaultdict[int, list[Branch[Label]]] = defaultdict(list)
        self.labels: defaultdict[int, list[Label]] = defaultdict(list)


def branches(sequences: Sequence[tuple[Array, Label]]) -> list[Branch[Label]]:
    """Return those that begin at the first step. No sequence may be empty."""
    roots: list[Branch[Label]] = []
    chain: list[Branch[Label]] = []  # Those that the previous sequence runs along.
    previous = b""
    # In this order a sequence comes after all that continue it, and so needs no branch.
    for actions, label in sorted(sequences, key=lambda pair: pair[0].tobytes(), reverse=True):
        data = actions.tobytes()
        shared, previous = _shared_bytes(data, previous) // (len(data) // len(actions)), data
        while chain and chain[-1].first >= shared:
            chain.pop()
        if shared < len(actions):
            siblings = chain[-1].forks[shared] if chain else roots
            siblings.append(Branch(actions, shared))
            chain.append(siblings[-1])
        chain[-1].labels[len(actions)].append(label)
    return roots


def walk(
    env: BatchEnv, trees: Sequence[tuple[SavedState, Branch[Label]]]
) -> Iterator[tuple[Array, list[tuple[SavedState, list[Label]]]]]:
    """Yield the rows that stand where sequences end. A masked action or an ending stops a row."""
    waiting, idle = list(trees), env.rows.tolist()
    going: dict[int, tuple[Branch[Label], int]] = {}  # With the steps taken.
    while waiting or going:
        if free := idle[: len(waiting)]:
            starts = [waiting.pop() for _ in free]
            env.restore(np.array(free), [state for state, _ in starts])
            going.update(zip(free, [(branch, branch.first) for _, branch in starts], strict=True))
        rows = np.array(list(going))
        actions = np.array([branch.actions[taken] for branch, taken in going.values()])
        legal = env.actions.legal(actions, env.masks_of(rows))
        rows, before, going = rows[legal], going, {}
        arrived, arrivals = [], []
        for row in rows[~env.step(rows, actions[legal]).ended].tolist() if len(rows) else []:
            branch, taken = before[row][0], before[row][1] + 1
            if taken < len(branch.actions):
                going[row] = branch, taken
            if taken in branch.forks or taken in branch.labels:
                here = env.saved_state(row)
                waiting += [(here, fork) for fork in branch.forks.get(taken, ())]
            if taken in branch.labels:
                arrived.append(row)
                arrivals.append((here, branch.labels[taken]))
        if arrived:
            yield np.array(arrived), arrivals
        idle = [row for row in range(env.size) if row not in going] if waiting else []
