"""What tuned recipes rely on, in both paths: schedules, `target_kl`, and the actions' noise."""

from dataclasses import replace

import numpy as np
import pytest
from learning import assert_alike, config, group_for

from kinlore.learn.backend import Fused
from kinlore.learn.device import CPU
from kinlore.learn.policy import rollout_noise

ROLLOUT = 33
both_paths = pytest.mark.parametrize("path", [Fused(), CPU], ids=["fused", "pytorch"])


def after_a_rollout(configs, settings, path):
    trainer = group_for("Pendulum-v1", configs, settings, path)
    trainer.learn_once(ROLLOUT)
    return trainer.states()


@both_paths
def test_schedules_follow_what_is_left_of_the_whole_budget(path):
    linear = {"learner.lr_schedule": "linear", "learner.clip_schedule": "linear"}
    constant = dict.fromkeys(linear, "constant")
    study = {"env_steps": 4000, "population.size": 4}
    late = replace(config(lr=0.04, clip_range=0.04), steps_lived=750, lived_at_end=1000)
    quartered = replace(config(lr=0.01, clip_range=0.01), steps_lived=750, lived_at_end=1000)
    (found,) = after_a_rollout([late], study | linear, path)
    assert_alike(found, after_a_rollout([quartered], study | constant, path)[0], atol=1e-6)


@both_paths
def test_target_kl_stops_each_agent_of_a_group_alone(path):
    configs = [config(1, lr=0.1), config(2, lr=1e-6)]
    settings = {"learner.epochs": 6, "learner.target_kl": 0.001}
    hasty, slow = after_a_rollout(configs, settings, path)
    assert (hasty["optimiser/steps"], slow["optimiser/steps"]) == (2, 6)
    assert_alike(hasty, after_a_rollout(configs, {"learner.epochs": 2}, path)[0], atol=1e-6)


@both_paths
def test_the_spread_starts_at_log_std(path):
    (state,) = group_for("Pendulum-v1", [config()], {"learner.log_std": -2}, path).states()
    assert state["network/head.log_std"].tolist() == [-2]


def test_correlated_noise_keeps_its_spread():
    actions = group_for("Pendulum-v1", [config()], compute=Fused()).env.actions
    noise = rollout_noise(actions, np.random.default_rng(0), 20, 5000, 0.9)[..., 0]
    assert noise.std(axis=1) == pytest.approx(1, abs=0.05)
    assert np.corrcoef(noise[-2:])[0, 1] == pytest.approx(0.9, abs=0.02)
