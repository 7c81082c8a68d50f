"""Pass a frontier from scouts to later scouts, by way of a verifier.

A scout reports each new way as a verified way and the actions after it. The verifier starts from
its cached state of the first, and plays actions that several ways share only once.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kinlore.base.tensors import Array, check_columns, pack, prefixed, section, unpack
from kinlore.config.environment import Leaf
from kinlore.corpus.discovery import (
    Discovery,
    checked_from_arrays,
    from_arrays,
    same_return,
    to_arrays,
)
from kinlore.corpus.explore.cells import CellSizes, find_cells
from kinlore.corpus.explore.frontier import Frontier, Root, Way
from kinlore.envs.batch import BatchEnv, SavedState

Action = tuple[Any, ...]
Report = tuple[dict[str, Array], dict[str, Any]]

VERIFYING_SHARE = 0.2  # Of a scout's own steps, the most that verifying its frontier may cost.
_MOST_TAIL_BYTES = 32 * 2**20


class _Claim(NamedTuple):
    name: str
    total: float
    grew_from: str | None


@dataclass(slots=True)
class _Node:
    """A tree of actions, with the claims that end at each point."""

    children: dict[Action, "_Node"] = field(default_factory=dict)
    claims: list[_Claim] = field(default_factory=list)

    def steps_missing(self, actions: Sequence[Action]) -> int:
        node = self
        for step, action in enumerate(actions):
            if action not in node.children:
                return len(actions) - step
            node = node.children[action]
        return 0

    def grow(self, actions: Sequence[Action]) -> "_Node":
        node = self
        for action in actions:
            node = node.children.get(action) or node.children.setdefault(action, _Node())
        return node


def write_report(env: BatchEnv, frontier: Frontier, most_steps: int) -> bytes:
    """Report all visits, and the most promising new ways that `most_steps` can verify."""
    new = [
        (way, visits)
        for way, visits in zip(frontier.ways, frontier.visits, strict=True)
        if way and len(way.saved_state.actions) > way.verified_steps
    ]
    best = frontier.best
    new.sort(key=lambda pair: (pair[0] is not best, -max(pair[0].saved_state.total, 0), pair[1]))
    trees: dict[Root | None, _Node] = {}
    tails, roots, room = [], [], _MOST_TAIL_BYTES
    for way, _ in new:
        tail = way.saved_state.actions[way.verified_steps :]
        tree, actions = trees.setdefault(way.root, _Node()), _as_keys(tail)
        cost = tree.steps_missing(actions)
        if cost and not env.snapshot_format:
            cost = len(way.saved_state.actions)
        if (cost <= max(most_steps, 0) and tail.nbytes <= room) or way is best:
            most_steps, room = most_steps - cost, room - tail.nbytes
            tree.grow(actions)
            tails.append(Discovery(frontier.seed, tail, way.saved_state.total))
            roots.append(way.root.key if way.root else None)
    arrays = frontier.counts() | prefixed("tails", to_arrays(tails))
    return pack(arrays, frontier.header() | {"roots": roots})


def checked_report(data: bytes, action: Leaf, *, longest: int, most_replayed: int) -> Report:
    """For an untrusted one. Raise ValueError unless a verifier can take it, at a bounded cost."""
    arrays, header = unpack(data)
    check_columns(arrays, len(arrays["keys"]), keys=np.uint64, visits=np.int64)
    counts = [header["seed"], header["steps"], header["visits_since_news"]]
    sound = all(type(count) is int and 0 <= count < 2**40 for count in counts)
    sound &= all(root is None or (type(root) is int and root >= 0) for root in header["roots"])
    sound &= type(header["fine"]) is bool and bool((arrays["visits"] >> 31 == 0).all())
    if not sound or len(arrays["tails/seeds"]) > len(arrays["keys"]):
        raise ValueError("its frontier is malformed")
    tails = checked_from_arrays(section("tails", arrays), action, longest)
    trees: dict[int | None, _Node] = {}
    for root, tail in zip(header["roots"], tails, strict=True):
        tree, actions = trees.setdefault(root, _Node()), _as_keys(tail.actions)
        if (most_replayed := most_replayed - tree.steps_missing(actions)) < 0:
            raise ValueError("its frontier would take too long to verify")
        tree.grow(actions)
    kept = {name: arrays[name] for name in ("keys", "visits")} | prefixed("tails", to_arrays(tails))
    return kept, {n: header[n] for n in ("seed", "fine", "steps", "visits_since_news", "roots")}


class Merged(NamedTuple):
    frontier: Frontier
    record: Discovery | None  # The way to a higher return than the frontier had before.
    objection: str | None


def take_reports(
    env: BatchEnv, known: bytes | None, reports: Mapping[str, bytes], sizes: CellSizes
) -> Merged:
    """Add to the `known` frontier what replay proves of each named scout's report on it."""
    opened = {name: unpack(report) for name, report in reports.items()}
    _, first = next(iter(opened.values()))
    frontier = (
        Frontier.from_bytes(env, known) if known else Frontier(first["seed"], fine=first["fine"])
    )
    trees, unproved = _claim_trees(env, frontier, opened)
    _add_visits(frontier, list(opened.values()))
    best_before, record = frontier.best.saved_state.total if frontier.best else -np.inf, None
    for rows, arrivals in _walk(env, trees):
        cells = find_cells(env, rows, sizes, fine=frontier.fine)
        for index, (saved_state, claims) in enumerate(arrivals):
            key, total = cells.keys[index], saved_state.total
            proved = [c for c in claims if same_return(c.total, total, env.actions.space)]
            unproved -= len(proved)
            if not proved or not frontier.is_worth_keeping(cells, index):
                continue
            if (place := frontier.place(key)) is None:
                continue
            way = Way(saved_state, Root(key, len(saved_state.actions), proved[0].name))
            frontier.offer(place, way)
            if way is frontier.best and total > best_before:
                found = (saved_state.seed, saved_state.actions, total)
                record = Discovery(*found, proved[0].name, proved[0].grew_from)
    objection = f"{unproved} of a scout's paths did not replay to their returns"
    return Merged(frontier, record, objection if unproved else None)


def _claim_trees(
    env: BatchEnv, frontier: Frontier, reports: Mapping[str, Report]
) -> tuple[list[tuple[SavedState, _Node]], int]:
    """Return a tree of claims for each state that they start from, and how many there are."""
    start = SavedState(frontier.seed, env.actions_of(0)[:0], 0.0, None)
    trees: dict[int | None, tuple[SavedState, _Node]] = {}
    count = 0
    for name, (arrays, header) in reports.items():
        for key, tail in zip(header["roots"], from_arrays(section("tails", arrays)), strict=True):
            count += 1
            way = frontier.ways[frontier.index[key]] if key in frontier.index else None
            if way or key is None:
                _, tree = trees.setdefault(key, (way.saved_state if way else start, _Node()))
                claim = _Claim(name, tail.total, way.root.name if way and way.root else None)
                tree.grow(_as_keys(tail.actions)).claims.append(claim)
    return list(trees.values()), count


def _add_visits(frontier: Frontier, reports: Sequence[Report]) -> None:
    """Each report counts on from the same frontier."""
    before = dict(zip(frontier.index, frontier.visits, strict=True))
    added: Counter[int] = Counter()
    for arrays, _ in reports:
        for key, visits in zip(arrays["keys"].tolist(), arrays["visits"].tolist(), strict=True):
            added[key] += max(0, visits - before.get(key, 0))
    for key, visits in added.items():
        if (place := frontier.place(key)) is not None:
            frontier.visits[place] += visits
    frontier.steps += sum(header["steps"] - frontier.steps for _, header in reports)
    frontier.visits_since_news = min(header["visits_since_news"] for _, header in reports)


def _walk(
    env: BatchEnv, trees: Sequence[tuple[SavedState, _Node]]
) -> Iterator[tuple[Array, list[tuple[SavedState, list[_Claim]]]]]:
    """Play every branch, and yield the rows that stand where claims end."""
    waiting = [(start, branch) for start, tree in trees for branch in tree.children.items()]
    going: dict[int, tuple[Action, _Node]] = {}
    while waiting or going:
        if idle := [row for row in range(env.size) if row not in going][: len(waiting)]:
            starts, branches = zip(*(waiting.pop() for _ in idle), strict=True)
            env.restore(np.array(idle), starts)
            going.update(zip(idle, branches, strict=True))
        rows = np.array(list(going))
        actions = np.array([action for action, _ in going.values()], env.actions.dtype)
        legal = env.actions.legal(actions, env.masks_of(rows))
        rows, nodes, going = rows[legal], going, {}
        if not len(rows):
            continue
        arrived, arrivals = [], []
        for row in rows[~env.step(rows, actions[legal]).ended].tolist():
            node = nodes[row][1]
            onward = list(node.children.items())
            if onward:
                going[row] = onward.pop()
            if onward or node.claims:
                here = env.saved_state(row)
                waiting += [(here, branch) for branch in onward]
            if node.claims:
                arrived.append(row)
                arrivals.append((here, node.claims))
        if arrived:
            yield np.array(arrived), arrivals


def _as_keys(actions: Array) -> list[Action]:
    return list(map(tuple, actions.tolist()))
