"""Pass a frontier from scouts to later scouts, by way of a verifier.

A scout reports each new path as a verified path and the actions after it. The verifier starts from
its cached state of the first, and plays actions that several paths share only once.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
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
from kinlore.corpus.explore.frontier import Frontier, Root, Trajectory
from kinlore.corpus.explore.prefix_tree import Branch, Prefixes, branches, distinct_steps, walk
from kinlore.envs.batch import BatchEnv, SavedState

Report = tuple[dict[str, Array], dict[str, Any]]

VERIFYING_SHARE = 0.2  # Of a scout's own steps, the most that verifying its frontier may cost.
_MOST_TAIL_BYTES = 32 * 2**20


class _Claim(NamedTuple):
    name: str
    total: float
    grew_from: str | None


def write_report(env: BatchEnv, frontier: Frontier, most_steps: int) -> bytes:
    """Report all visits, and the most promising new paths that `most_steps` can verify."""
    new = [
        (path, visits)
        for path, visits in zip(frontier.paths, frontier.visits, strict=True)
        if path and len(path.saved_state.actions) > path.verified_steps
    ]
    best = frontier.best
    new.sort(key=lambda pair: (pair[0] is not best, -max(pair[0].saved_state.total, 0), pair[1]))
    covered: defaultdict[Root | None, Prefixes] = defaultdict(Prefixes)
    tails, roots, room = [], [], _MOST_TAIL_BYTES
    for path, _ in new:
        tail = path.saved_state.actions[path.verified_steps :]
        cost = covered[path.root].steps_missing(tail)
        if cost and not env.snapshot_format:
            cost = len(path.saved_state.actions)
        if (cost <= max(most_steps, 0) and tail.nbytes <= room) or path is best:
            most_steps, room = most_steps - cost, room - tail.nbytes
            covered[path.root].add(tail)
            tails.append(Discovery(frontier.seed, tail, path.saved_state.total))
            roots.append(path.root.key if path.root else None)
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
    by_root = defaultdict(list)
    for root, tail in zip(header["roots"], tails, strict=True):
        by_root[root].append(tail.actions)
    if sum(map(distinct_steps, by_root.values())) > most_replayed:
        raise ValueError("its frontier would take too long to verify")
    kept = {name: arrays[name] for name in ("keys", "visits")} | prefixed("tails", to_arrays(tails))
    return kept, {n: header[n] for n in ("seed", "fine", "steps", "visits_since_news", "roots")}


class Merged(NamedTuple):
    frontier: Frontier
    record: Discovery | None  # The path to a higher return than the frontier had before.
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
    for rows, arrivals in walk(env, trees):
        cells = find_cells(env, rows, sizes, fine=frontier.fine)
        for index, (saved_state, claims) in enumerate(arrivals):
            key, total = cells.keys[index], saved_state.total
            proved = [c for c in claims if same_return(c.total, total, env.actions.space)]
            unproved -= len(proved)
            if not proved or not frontier.is_worth_keeping(cells, index):
                continue
            if (place := frontier.place(key)) is None:
                continue
            path = Trajectory(saved_state, Root(key, len(saved_state.actions), proved[0].name))
            frontier.offer(place, path)
            if path is frontier.best and total > best_before:
                found = (saved_state.seed, saved_state.actions, total)
                record = Discovery(*found, proved[0].name, proved[0].grew_from)
    objection = f"{unproved} of a scout's paths did not replay to their returns"
    return Merged(frontier, record, objection if unproved else None)


def _claim_trees(
    env: BatchEnv, frontier: Frontier, reports: Mapping[str, Report]
) -> tuple[list[tuple[SavedState, Branch[_Claim]]], int]:
    """Return the trees of claims, each with its first state, and how many claims there are."""
    by_root = defaultdict(list)
    for name, (arrays, header) in reports.items():
        for key, tail in zip(header["roots"], from_arrays(section("tails", arrays)), strict=True):
            by_root[key].append((name, tail))
    seeded = Trajectory(SavedState(frontier.seed, env.actions_of(0)[:0], 0.0, None), None)
    trees = []
    for key, tails in by_root.items():
        path = frontier.paths[frontier.index[key]] if key in frontier.index else None
        if path or key is None:
            start, root = path or seeded
            grew_from = root.name if root else None
            claims = [(tail.actions, _Claim(name, tail.total, grew_from)) for name, tail in tails]
            trees += [(start, branch) for branch in branches(claims)]
    return trees, sum(map(len, by_root.values()))


def _add_visits(frontier: Frontier, reports: Sequence[Report]) -> None:
    """Each report counts on from the same frontier. One from an older frontier adds less."""
    before = dict(zip(frontier.index, frontier.visits, strict=True))
    added: Counter[int] = Counter()
    for arrays, _ in reports:
        for key, visits in zip(arrays["keys"].tolist(), arrays["visits"].tolist(), strict=True):
            added[key] += max(0, visits - before.get(key, 0))
    for key, visits in added.items():
        if (place := frontier.place(key)) is not None:
            frontier.visits[place] += visits
    frontier.steps += sum(max(0, header["steps"] - frontier.steps) for _, header in reports)
    frontier.visits_since_news = min(header["visits_since_news"] for _, header in reports)
