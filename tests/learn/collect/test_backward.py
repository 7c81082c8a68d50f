import numpy as np
import pytest
from support import recipe_for

from kinlore.base.tensors import section
from kinlore.config.settings import Hyperparameters
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.replay import replay
from kinlore.envs.registry import open_batch
from kinlore.envs.saved_states import DISTANCE, without_snapshots
from kinlore.learn.algorithms.demonstrations import replay_corpus
from kinlore.learn.algorithms.trainer import AgentConfig, trainer_class
from kinlore.learn.backend import on_cpu
from kinlore.learn.collect.backward import BackwardStarts

WAY = Discovery(0, (np.arange(120) // 20 * 2 % 3)[:, None], 1.0)


def trekker(*, same_start=True, state=None):
    """It imitates nothing, so the discovery can help only by where episodes start."""
    recipe = recipe_for("search_envs:Trek-v0", {"learner.num_envs": 8, "learner.epochs": 4})
    config = AgentConfig(
        seed=0,
        hyperparameters=Hyperparameters(imitation_coef=0, lr=1e-3),
        baseline=Baseline(threshold=0, plateau=True, same_start=same_start),
    )
    backend = on_cpu(recipe)
    trainer = trainer_class(recipe, backend)(open_batch(recipe, 8), [config], backend)
    if state:
        trainer.load_states([state])
    trainer.imitate([replay_corpus(recipe, [WAY])[0]])
    return trainer


def learn(trainer, rollouts):
    for _ in range(rollouts):
        trainer.learn_once(512)


def test_an_agent_learns_to_finish_from_ever_further_back():
    trainer = trekker()
    learn(trainer, 60)
    assert section("episodes", trainer.states()[0])[DISTANCE] > 40  # Two stretches.
    assert trainer.replay_steps > 0


def test_where_seeds_differ_every_episode_is_whole():
    assert not trekker(same_start=False).backward


def test_a_checkpoint_says_how_far_back_it_has_got_and_a_lent_hosts_is_checked():
    whole, cut = trekker(), trekker()
    learn(whole, 12)
    learn(cut, 6)
    resumed = trekker(state=cut.states()[0])
    resumed.steps_taken = cut.steps_taken
    learn(resumed, 6)
    np.testing.assert_equal(resumed.states(), whole.states())

    episodes, action = section("episodes", whole.states()[0]), whole.env.actions.space
    assert without_snapshots(episodes, action, 8, 200)[DISTANCE] == episodes[DISTANCE] > 2
    with pytest.raises(ValueError, match="outside an episode"):
        without_snapshots(episodes | {DISTANCE: np.array([1e9])}, action, 8, 200)


def test_a_start_by_snapshot_sees_what_the_discovery_saw_there():
    recipe = recipe_for("ALE/MontezumaRevenge-v5")
    path = Discovery(0, np.random.default_rng(0).integers(18, size=(40, 1)), 0.0)
    ((_, trace),), _ = replay_corpus(recipe, [path])
    env, row = open_batch(recipe, 2), np.array([0])
    starts = BackwardStarts(env, env.rows, np.array([10.0]), path, trace)
    env.reset(row, [64])
    starts.begin(0)
    env.step(row, path.actions[30:31])
    assert env.steps_taken == 1
    np.testing.assert_array_equal(env.observations[0][0], trace.watched[0][31])
    assert replay(open_batch(recipe, 1), [record(env, 0)])[0].problem is None
