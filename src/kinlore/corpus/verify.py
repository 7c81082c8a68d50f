"""Verify discoveries by replay, and cut their detours."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import Trace, replay, unwatched, watch_states
from kinlore.envs.batch import BatchEnv

Loop = tuple[int, int]  # The steps from one visit of a state up to a later visit.

_MOST_SINGLE_CUTS = 32


def verify(
    env: BatchEnv, claims: Sequence[Discovery], *, tighten: bool, thorough: bool = False
) -> list[Discovery | str]:
    """Return each claim as replay proved it, or the reason for rejecting it.

    Equal observations need not be equal states, so every cut is confirmed by another replay.
    Where cutting all loops at once fails, `thorough` tries them one at a time.
    """
    traces = replay(env, claims, watch_states if tighten else unwatched)
    verdicts: list[Discovery | str] = [
        trace.objection(claim, env) or Discovery(claim.seed, claim.actions, trace.total)
        for claim, trace in zip(claims, traces, strict=True)
    ]
    if not tighten:
        return verdicts
    loops = {
        index: found
        for index, trace in enumerate(traces)
        if isinstance(verdicts[index], Discovery) and (found := find_loops(trace))
    }
    shortened = [cut(claims[index], found) for index, found in loops.items()]
    for index, short, trace in zip(loops, shortened, replay(env, shortened), strict=True):
        if _as_good(trace, traces[index]):
            verdicts[index] = Discovery(short.seed, short.actions, trace.total)
        elif thorough and not env.exact_state:
            verdicts[index] = _cut_one_by_one(env, claims[index], traces[index])
    return verdicts


def find_loops(trace: Trace) -> list[Loop]:
    """Return the longest loops that do not overlap. One that earns a reward is no detour."""
    keys = trace.watched[0][:-1].tolist()  # The last action stays: it is what ends the episode.
    gains = np.concatenate([[0], np.cumsum(trace.rewards > 0)]).tolist()
    last_visit = {state: step for step, state in enumerate(zip(keys, gains, strict=False))}
    loops, step = [], 0
    while step < len(keys):
        end = last_visit[keys[step], gains[step]]
        if end > step:
            loops.append((step, end))
        step = end + 1
    return loops


def cut(discovery: Discovery, loops: Sequence[Loop]) -> Discovery:
    keep: Array = np.ones(len(discovery), bool)
    for start, end in loops:
        keep[start:end] = False
    return Discovery(discovery.seed, discovery.actions[keep], discovery.total)


def _as_good(short: Trace, original: Trace) -> bool:
    same_ending = (short.terminated, short.ended) == (original.terminated, original.ended)
    return short.problem is None and same_ending and short.total >= original.total


def _cut_one_by_one(env: BatchEnv, claim: Discovery, trace: Trace) -> Discovery:
    """Try the loops between successive visits, longest first, keeping each cut that holds."""
    best = Discovery(claim.seed, claim.actions, trace.total)
    origins = np.arange(len(claim))  # Each remaining step's place in the claim.
    failed: set[tuple[int, int]] = set()
    for _ in range(_MOST_SINGLE_CUTS):
        previous: dict[int, int] = {}
        candidates = []
        for step, key in enumerate(trace.watched[0][:-1].tolist()):
            if key in previous and (origins[previous[key]], origins[step]) not in failed:
                candidates.append((previous[key], step))
            previous[key] = step
        if not candidates:
            break
        start, end = max(candidates, key=lambda loop: loop[1] - loop[0])
        short = cut(best, [(start, end)])
        (short_trace,) = replay(env, [short], watch_states)
        if _as_good(short_trace, trace):
            best, trace = Discovery(short.seed, short.actions, short_trace.total), short_trace
            origins = np.delete(origins, slice(start, end))
        else:
            failed.add((origins[start], origins[end]))
    return best
