import numpy as np
import pytest
from learning import assert_alike, config, group_for, learn, shown_to
from support import CORRIDOR

from kinlore.corpus.discovery import Discovery
from kinlore.envs.registry import open_batch
from kinlore.learn.collect.evaluation import play

CONFIGS = [
    config(1),
    config(2, lr=3e-3, gamma=0.9, clip_range=0.01, entropy_coef=0.0, imitation_coef=2.0),
    config(3, gae_lambda=0.5, value_coef=2.0, max_grad_norm=100.0, weight_decay=5.0),
]
EVERYTHING = {"learner.network.memory": 8, "learner.novelty.enabled": True}


def check_group_against_each_alone(name, settings, corpora=((), (), ())):
    settings = settings | {"learner.minibatch_size": 16}
    group = group_for(name, CONFIGS, settings)
    shown = {id(own): shown_to(group, *own) for own in corpora}
    group.imitate([shown[id(own)] for own in corpora])
    learn(group, 0, 66)
    for own, corpus, state, agent_stats in zip(
        CONFIGS, corpora, group.states(), group.stats, strict=True
    ):
        alone = group_for(name, [own], settings)
        alone.imitate([shown[id(corpus)]])
        learn(alone, 0, 66)
        assert_alike(state, alone.states()[0])
        assert agent_stats.metrics() == pytest.approx(alone.stats[0].metrics(), rel=1e-2, abs=1e-4)
    return group


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {"max_episode_steps": 7}),
        ("Taxi-v4", EVERYTHING | {"max_episode_steps": 9}),
        ("toy_envs:Masked-v0", {}),
        ("toy_envs:Dot-v0", EVERYTHING),
        ("MiniGrid-DoorKey-5x5-v0", {}),
    ],
)
def test_an_agent_learns_in_a_group_just_what_it_would_alone(name, settings):
    first, second, _ = check_group_against_each_alone(name, settings).states()
    assert not np.allclose(first["network/policy.weight"], second["network/policy.weight"])


@pytest.mark.parametrize("settings", [{}, EVERYTHING])
def test_each_agent_imitates_its_own_corpus_or_none(settings):
    whole = (Discovery(1, np.full((12, 1), 2), 1.0), Discovery(2, np.full((5, 1), 2), 0.0))
    part = (Discovery(3, np.full((4, 1), 1), 0.0),)
    for corpora in [(whole, (), part), (whole, whole, whole), ((), part, ())]:
        group = check_group_against_each_alone(CORRIDOR, settings, corpora)
        for agent_stats, corpus in zip(group.stats, corpora, strict=True):
            assert corpus is part or (agent_stats.metrics()["ppo/imitated"] > 0) == bool(corpus)


@pytest.mark.parametrize(("name", "lanes"), [("CartPole-v1", 9), ("Taxi-v4", 2)])
def test_agents_that_play_together_score_what_they_would_alone(name, lanes):
    settings = {"learner.network.memory": 8, "max_episode_steps": 40}
    group, alone = (group_for(name, configs, settings) for configs in (CONFIGS, CONFIGS[:1]))
    learn(group, 0, 330)
    together = play(open_batch(group.env.recipe, 3 * lanes), group.network, range(7), None)
    for state, results in zip(group.states(), together, strict=True):
        alone.load_states([state])
        assert [results] == play(open_batch(group.env.recipe, 1), alone.network, range(7), None)
    assert name == "Taxi-v4" or together[0] != together[1]
