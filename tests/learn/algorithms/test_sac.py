"""SAC's trainer: its kernels against PyTorch, its buffer, and what it learns."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from learning import assert_alike, config, group_for, learn, shown_to, trainer_for
from support import recipe_for

from kinlore import InputError
from kinlore.base.tensors import section, unpack
from kinlore.corpus.discovery import Discovery
from kinlore.envs.goals import Goals
from kinlore.envs.registry import open_batch
from kinlore.learn.backend import Fused
from kinlore.learn.collect.evaluation import play
from kinlore.learn.collect.replay_sampling import draw
from kinlore.learn.device import CPU

REACH, DIAL, ECHO = (f"goal_envs:{name}-v0" for name in ("Reach", "Dial", "Echo"))
SAC = {
    "learner.algorithm": "sac",
    "learner.network.hidden": [32, 32],
    "learner.minibatch_size": 32,
    "learner.epochs": 8,
    "learner.sac.random_steps": 40,
}
QUICK = SAC | {"learner.epochs": 32, "learner.rollout_steps": 32, "learner.sac.random_steps": 200}


def fused(name, given=SAC, state=None, **rates):
    return trainer_for(name, given, state, Fused(), **rates)


def score(trainer, metric="return"):
    recipe = trainer.env.recipe
    policy = trainer.policy(recipe, [section("network", trainer.states()[0])])
    with open_batch(recipe, 20) as env:
        return np.mean([each[metric] for each in play(env, policy, range(20), None)[0]])


@settings(max_examples=8, phases=[Phase.generate])
@given(
    name=st.sampled_from([REACH, DIAL, "Pendulum-v1"]),
    hidden=st.lists(st.integers(1, 40), max_size=3),
    minibatch=st.sampled_from([5, 96, 288]),
    critics=st.integers(1, 3),
    dropped=st.sampled_from([0, 0.1, 0.5]),
)
def test_the_kernels_take_pytorchs_steps(name, hidden, minibatch, critics, dropped):
    shape = SAC | {"learner.network.hidden": hidden, "learner.minibatch_size": minibatch}
    shape |= {"learner.epochs": -(-minibatch // 8), "learner.sac.critics": critics}
    shape |= {"learner.sac.drop_fraction": dropped, "learner.sac.target_rate": 0.3}
    ours, reference = (
        unpack(
            learn(trainer_for(name, shape, None, on, max_grad_norm=0.2, weight_decay=5.0), 0, 33)
        )[0]
        for on in (Fused(), CPU)
    )
    assert ours["optimiser/steps"] >= 4
    assert_alike(ours, reference)
    np.testing.assert_allclose(ours["optimiser/mean"], reference["optimiser/mean"], 1e-2, 2e-6)


@pytest.mark.parametrize("name", [REACH, DIAL])
def test_no_cut_and_no_group_changes_a_bit_even_once_the_buffer_is_full(name):
    small = SAC | {"learner.sac.buffer_steps": 90}
    whole = learn(fused(name, small), 0, 198)
    assert learn(fused(name, small, learn(fused(name, small), 0, 132)), 132, 198) == whole
    assert learn(group_for(name, [config(), config(seed=2)], small, Fused()), 0, 198) == whole
    assert len(unpack(whole)[0]["replay/ahead"]) == 90


def test_each_step_in_the_buffer_is_followed_by_what_it_led_to():
    trainer = fused(REACH, SAC | {"learner.sac.buffer_steps": 150, "learner.sac.hindsight": 0})
    learn(trainer, 0, 330)
    steps, following, _ = draw(trainer.buffers[0], 2000, np.random.default_rng(0), None, 0)
    real, moved = steps.ahead > 0, following[2] - steps.observations[2]
    assert 0.8 < real.mean() < 0.95
    np.testing.assert_allclose(moved[real], 0.3 * steps.actions[real], atol=1e-6)
    assert not steps.terminated.any()  # A time limit is no end to the return.


@pytest.mark.parametrize("style", ["batches", "one at a time"])
def test_hindsight_gives_the_reward_and_the_end_of_its_own_goal(style):
    trainer = fused(REACH, SAC | {"env_kwargs": {"style": style, "ends": True, "radius": 0.6}})
    learn(trainer, 0, 330)
    goals = Goals.of(trainer.env.recipe)
    steps, following, count = draw(trainer.buffers[0], 1000, np.random.default_rng(0), goals, 1)
    real = steps.ahead > 0
    assert count == real.sum()
    is_there = np.linalg.norm(following[0] - steps.observations[1], axis=1) < 0.6
    assert (steps.rewards == is_there - 1)[real].all()
    assert (following[1] == steps.observations[1])[real].all()
    assert steps.terminated.any() and is_there[steps.terminated].all()


@pytest.mark.parametrize(
    "odd",
    [
        {"env_kwargs": {"style": "needs info"}},
        {"wrappers": [{"gymnasium.wrappers.ClipReward": {"min_reward": -0.5, "max_reward": -0.2}}]},
    ],
)
def test_no_goal_is_changed_where_its_reward_cannot_be_told(odd):
    trainer = fused(REACH, SAC | odd)
    learn(trainer, 0, 66)
    assert not trainer.stats[0].metrics().get("sac/hindsight")


def test_hindsight_learns_what_is_hardly_ever_rewarded():
    def success(share):
        trainer = fused(REACH, QUICK | {"learner.sac.hindsight": share}, gamma=0.9, lr=3e-3)
        learn(trainer, 0, 4800)
        return score(trainer, "success")

    assert success(0.8) >= 0.7 and success(0) <= 0.3


def test_a_discovery_teaches_what_the_agent_would_not_find():
    alone, taught = (fused(DIAL, QUICK | {"learner.sac.target_entropy": -2}) for _ in range(2))
    taught.imitate([shown_to(taught, Discovery(0, np.full((6, 1), 9, np.float32), 1.0))])
    for trainer in (alone, taught):
        learn(trainer, 0, 960)
    assert (score(alone), score(taught)) == (0, 1)


def test_it_learns_episodes_of_one_step_in_any_units():
    trainer = fused(ECHO, QUICK, lr=3e-3)
    learn(trainer, 0, 1440)
    assert score(trainer) > -1000  # The best constant action loses 4,000.


@pytest.mark.parametrize(
    ("name", "odd", "reason"),
    [
        ("CartPole-v1", {}, "needs a Box of actions, and CartPole-v1 has Discrete ones"),
        (ECHO, {"learner.network.memory": 8}, "has no learner.network.memory"),
        (ECHO, {"learner.network.activation": "tanh"}, "ReLU layers, not tanh"),
        (ECHO, {"learner.sac.buffer_megabytes": 0.001}, "holds 61 steps of 17 bytes"),
    ],
)
def test_what_it_cannot_learn_is_refused(name, odd, reason):
    with pytest.raises(InputError, match=reason):
        recipe_for(name, SAC | odd)
