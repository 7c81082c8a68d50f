import numpy as np
import pytest
import torch
from learning import learn, think, trainer_for
from support import recipe_for

from kinlore import InputError, WorkError
from kinlore.corpus.explore.cells import CellSizes, find_cells
from kinlore.corpus.random_baseline import play_randomly
from kinlore.envs.registry import open_batch

SIGN = "odd_envs:Sign"
UNITS = [
    {"unit": 1e20},
    {"unit": 1e-20, "declared": "float32", "bound": 1000},
    {"unit": [1e-9, 1, 1e9]},
    {"offset": 1.7e9},
]
CASES = [
    *[(shape, units) for shape in ([3], [3, 8, 8], [3, 48, 48]) for units in UNITS],
    ([3], {"offset": 1.7e9, "declared": "float32", "given": "float64", "bound": 1e10}),
    ([3], {"offset": 10**12, "declared": "int64", "bound": 10**13}),
    ([3, 8, 8], {"unit": 0.9, "declared": "uint8", "given": "float32"}),
    ([3, 8, 8], {"unit": 1000, "declared": "uint16", "offset": 7}),
    ([3, 48, 48], {"declared": "uint8"}),
    ([3, 8, 8], {"bound": float("inf")}),
]


def outputs_after_learning(shape, units):
    settings = {
        "env_kwargs": {"shape": shape, **units}, "learner.novelty.enabled": True,
        "learner.network.hidden": [8], "learner.epochs": 1, "learner.rollout_steps": 6,
    }  # fmt: skip
    trainer = trainer_for(SIGN, settings)
    learn(trainer, 0, 36)
    trainer.env.reset(trainer.env.rows, [1, 2, 3])
    result = think(trainer, trainer.env.observations)
    return torch.cat([result.outputs, result.values], 1).detach()


@pytest.mark.parametrize(("shape", "units"), CASES, ids=str)
def test_what_is_learned_does_not_depend_on_units_offset_or_bounds(shape, units):
    plain = outputs_after_learning(shape, {"bound": 1, "declared": "float32"})
    assert plain.std(2).min() > 1e-4
    torch.testing.assert_close(outputs_after_learning(shape, units), plain, rtol=0.01, atol=1e-4)


@pytest.mark.parametrize(("shape", "units"), CASES, ids=str)
def test_a_scout_tells_the_same_states_apart_in_any_units(shape, units):
    rng = np.random.default_rng(0)
    env = open_batch(recipe_for(SIGN, {"env_kwargs": {"shape": shape, **units}}), 12)
    sizes = play_randomly(env, rng, 60)
    keys = find_cells(env, env.rows, sizes, fine=False).keys
    cues = [env.instance(row).unwrapped.cue for row in range(12)]
    assert len(set(keys)) == len(set(zip(keys, cues, strict=True))) == 3


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_a_change_in_what_random_play_never_changed_is_a_new_cell(unit):
    env = open_batch(recipe_for(SIGN), 8)
    env.observations[0][:, 0] = unit * np.array([0, 1, 2, 3, 4, -1, -2, 1.001])
    sizes = CellSizes(cell_widths=(0, 1, 1), cell_origins=(0, 0, 0))
    keys = find_cells(env, env.rows, sizes, fine=False).keys
    assert len(set(keys)) == 7 and keys[1] == keys[-1]


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("SpoilsLater", {"value": 0.5}, "holds 0.5, which its space's type, uint8, cannot hold"),
        ("SpoilsLater", {"value": 300}, "holds 300, which its space's type, uint8, cannot hold"),
        ("Sign", {"unit": 1e200}, "observation holds 1e+200; the limit is 1e+60"),
        ("NoReward", {}, "the reward is None, not a number"),
    ],
)
def test_a_value_that_cannot_be_kept_is_named(name, kwargs, message):
    with pytest.raises(WorkError) as error:
        env = open_batch(recipe_for(f"odd_envs:{name}", {"env_kwargs": kwargs}), 1)
        play_randomly(env, np.random.default_rng(0), 3)
    assert message in str(error.value)


def test_a_mask_in_the_observation_is_obeyed():
    trainer = trainer_for("odd_envs:MaskInObservation")
    learn(trainer, 0, 33)
    assert trainer.stats[0].metrics()["return"] == 10


def test_a_study_that_did_not_read_that_mask_still_has_the_same_spaces():
    facts = recipe_for("odd_envs:MaskInObservation").facts
    parts = tuple(part.declared() for part in facts.parts)
    stored = facts.model_copy(update={"masks": None, "parts": parts})
    assert facts.has_spaces_of(stored) and facts.fits(stored)
    assert facts.for_network_of(stored).parts == parts
    assert not facts.has_spaces_of(recipe_for(SIGN).facts)


def test_a_factory_that_returns_one_instance_is_refused():
    with pytest.raises(InputError, match="returns the same environment each time"):
        recipe_for("odd_envs:shared")


def test_an_entry_point_may_be_a_wrapper():
    assert recipe_for("odd_envs:Wrapped-v0").facts.parts[0].shape == (3,)
