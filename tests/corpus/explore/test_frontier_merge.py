import numpy as np
import pytest
from support import recipe_for, search

from kinlore.base.tensors import pack, unpack
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.explore.cells import CellSizes
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.frontier_merge import take_reports, write_report
from kinlore.corpus.explore.go_explore import Scout
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.replay import replay
from kinlore.envs.registry import open_batch

STAIRS, MAZE = "toy_envs:Stairs-v0", "MiniGrid-ObstructedMaze-Full-v1"
NO_WIDTHS = CellSizes()


def report(recipe, known, seed, steps, most=10**9):
    env = open_batch(recipe, 4)
    frontier = Frontier.from_bytes(env, known) if known else Frontier(5)
    baseline = Baseline(threshold=0, same_start=True)
    search(Scout(env, baseline, np.random.default_rng(seed)), frontier, steps)
    return write_report(env, frontier, most)


def take(recipe, known, reports):
    env = open_batch(recipe, 4)
    merged = take_reports(env, known, reports, NO_WIDTHS)
    return merged, merged.frontier.to_bytes(env), env.steps_taken


def paths(frontier):
    ends = [way.saved_state for way in frontier.paths if way]
    return [Discovery(end.seed, end.actions, end.total) for end in ends]


@pytest.mark.parametrize("name", [STAIRS, MAZE, "ALE/MontezumaRevenge-v5"])
def test_later_scouts_go_further_and_every_way_replays_from_its_seed(name):
    recipe, known, sizes = recipe_for(name), None, []
    for round_ in range(3):
        reports = {
            f"g{round_}-scout-{i}": report(recipe, known, 2 * round_ + i, 300) for i in (0, 1)
        }
        merged, known, _ = take(recipe, known, reports)
        assert merged.objection is None
        sizes.append(len(merged.frontier.paths))
    assert sizes[0] < sizes[-1]
    assert merged.frontier.steps == 1800
    env, longest = open_batch(recipe, 4), sorted(paths(merged.frontier), key=len)[-8:]
    assert not any(t.objection(p, env) for p, t in zip(longest, replay(env, longest), strict=True))


def test_verification_plays_shared_steps_once_and_starts_from_cached_states():
    recipe = recipe_for(MAZE)
    first, known, cost = take(recipe, None, {"a": report(recipe, None, 0, 3000)})

    def prefixes(frontier):
        found = paths(frontier)
        return {p.actions[:end].tobytes() for p in found for end in range(1, len(p) + 1)}

    assert cost == len(prefixes(first.frontier)) < sum(map(len, paths(first.frontier))) / 2
    second, _, cost = take(recipe, known, {"b": report(recipe, known, 1, 1000)})
    new = [w for w in second.frontier.paths if w and w.root.name == "b"]
    assert 0 < cost < sum(len(way.saved_state.actions) for way in new) / 2


def test_a_report_costs_no_more_to_verify_than_it_may_and_still_counts_every_visit():
    recipe = recipe_for(MAZE)
    whole, _, _ = take(recipe, None, {"a": report(recipe, None, 0, 3000)})
    part, _, cost = take(recipe, None, {"a": report(recipe, None, 0, 3000, most=100)})
    assert cost <= 100
    assert part.frontier.visits == whole.frontier.visits
    assert 0 < len(paths(part.frontier)) < len(paths(whole.frontier))


def test_a_record_names_its_finder_and_the_path_that_it_grew_from():
    recipe = recipe_for(STAIRS)
    first, known, _ = take(recipe, None, {"g1-scout-0": report(recipe, None, 0, 2000)})
    second, _, _ = take(recipe, known, {"g2-scout-3": report(recipe, known, 1, 4000)})
    assert second.record.total > first.record.total
    assert (first.record.finder, first.record.grew_from) == ("g1-scout-0", None)
    assert (second.record.finder, second.record.grew_from) == ("g2-scout-3", "g1-scout-0")


def test_false_ways_never_join_a_frontier():
    recipe = recipe_for(STAIRS)
    arrays, header = unpack(report(recipe, None, 0, 1000))
    arrays["tails/returns"] = arrays["tails/returns"] + 100
    merged, _, _ = take(recipe, None, {"liar": pack(arrays, header)})
    assert "did not replay" in merged.objection
    assert (merged.record, paths(merged.frontier)) == (None, [])


def test_snapshots_of_another_version_give_way_to_replay():
    recipe = recipe_for(MAZE)
    _, known, _ = take(recipe, None, {"a": report(recipe, None, 0, 500)})
    arrays, header = unpack(known)
    old = pack(arrays | {"ways/snapshot_format": np.frombuffer(b"other", np.uint8)}, header)
    assert not any(
        w.saved_state.snapshot for w in Frontier.from_bytes(open_batch(recipe, 1), old).paths if w
    )
    merged, _, _ = take(recipe, old, {"b": report(recipe, old, 1, 2000)})
    assert merged.objection is None
    assert any(way.root.name == "b" for way in merged.frontier.paths if way)
