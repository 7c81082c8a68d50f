import numpy as np
import pytest
import torch
from support import CORRIDOR, recipe_for

from kinlore import WorkError
from kinlore.base.tensors import pack, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.survey import Baseline
from kinlore.envs.open import open_batch
from kinlore.learn import maths
from kinlore.learn.imitation import demonstrate
from kinlore.learn.memory import Recall, Runs
from kinlore.learn.network import as_tensors, use_one_thread
from kinlore.learn.play import play
from kinlore.learn.rollout import collect
from kinlore.learn.trainer import Course, Trainer

SMALL = {"learner.num_envs": 3, "learner.rollout_steps": 11, "learner.epochs": 2}


def trainer_for(name, settings=None, state=None, **hyperparameters):
    use_one_thread()
    recipe = recipe_for(name, SMALL | (settings or {}))
    course = Course(
        seed=1,
        hyperparameters=Hyperparameters(**hyperparameters),
        baseline=Baseline(),
        most_reported=5,
    )
    trainer = Trainer(open_batch(recipe, recipe.settings.learner.num_envs), course)
    if state:
        trainer.load_state(unpack(state)[0])
    return trainer


def learn(trainer, start, target, demonstrations=None):
    while start < target:
        start += trainer.learn_once(start, target, demonstrations)
    return pack(trainer.state(), {})


def outputs_for(trainer, observations):
    memories = trainer.network.blank_memories(len(observations[0]))
    return trainer.network(as_tensors(observations), Recall(memories))


def demonstration(trainer, env, settings, discovery):
    return demonstrate(recipe_for(env, settings), [discovery], trainer.network, gamma=0.99)[0]


def counting_rollout(trainer):
    env = open_batch(recipe_for("toy_envs:Counter-v0"), 3)
    env.reset(env.rows, env.rows)
    return collect(
        env,
        trainer.network,
        trainer.network.blank_memories(3),
        11,
        np.random.default_rng(0),
        lambda rows: env.reset(rows, rows),
    )


def test_no_stored_step_crosses_an_episode_boundary():
    rollout = counting_rollout(trainer_for("toy_envs:Counter-v0"))
    counts = rollout.observations[0][..., 0]
    led_to = np.roll(counts, -1, axis=0)
    led_to[rollout.breaks] = rollout.last_observations[0][:, 0]
    assert (led_to == counts + 1).all()
    assert counts[:, 0].tolist() == [0, 1, 2] * 3 + [0, 1]
    assert counts[:, 1].tolist() == [0, 1, 2, 3] * 2 + [0, 1, 2]
    assert (rollout.rewards == 1).all()


def test_an_update_bootstraps_a_truncated_episode_from_its_real_last_observation():
    trainer = trainer_for("toy_envs:Counter-v0", {"learner.scale_rewards": False}, gamma=0.5)
    torch.nn.init.normal_(trainer.network.value.weight)
    targets = trainer.ppo._prepare(counting_rollout(trainer), None)[0].steps.returns.reshape(11, 3)
    value_of_four = outputs_for(trainer, [np.array([[4.0]], np.float32)])[1].item()
    assert targets[2, 0] == pytest.approx(1, abs=1e-5)
    assert targets[3, 1] == pytest.approx(1 + 0.5 * value_of_four, abs=1e-5)


def test_a_child_learns_with_its_own_rate_and_clip_range(monkeypatch):
    parent = learn(trainer_for("CartPole-v1", lr=1e-2, clip_range=0.3), 0, 33)
    child, used = trainer_for("CartPole-v1", state=parent, lr=1e-5, clip_range=0.1), set()
    loss = maths.clipped_policy_loss
    monkeypatch.setattr(maths, "clipped_policy_loss", lambda *a: used.add(a[2]) or loss(*a))
    before = child.network.policy.weight.clone()
    learn(child, 33, 66)
    assert used == {0.1}
    assert 0 < (child.network.policy.weight - before).abs().max() < 1e-4


@pytest.mark.parametrize(("envs", "steps", "minibatch"), [(3, 11, 32), (1, 1, 1), (1, 2, 256)])
def test_awkward_batch_sizes_train_to_finite_weights(envs, steps, minibatch):
    sizes = {
        "learner.num_envs": envs,
        "learner.rollout_steps": steps,
        "learner.minibatch_size": minibatch,
    }
    state = unpack(learn(trainer_for("CartPole-v1", sizes), 0, 99))[0]
    assert all(np.isfinite(array).all() for array in state.values())


def test_divergence_is_an_error_and_never_a_checkpoint():
    trainer = trainer_for("CartPole-v1")
    trainer.network.value.weight.data.fill_(torch.inf)
    with pytest.raises(WorkError, match="diverged"), np.errstate(all="ignore"):
        learn(trainer, 0, 33)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Pendulum-v1", {}),
        ("Taxi-v4", {}),
        ("Taxi-v4", {"learner.network.memory": 8, "learner.novelty.enabled": True}),
        ("ALE/Breakout-v5", {"learner.novelty.enabled": True, "atari.episodic_life": True}),
        ("MiniGrid-DoorKey-5x5-v0", {}),
        (CORRIDOR, {"learner.network.encoder": "toy_encoders:Flat"}),
    ],
)
def test_a_cut_between_updates_changes_nothing(name, settings):
    halfway = learn(trainer_for(name, settings), 0, 99)
    resumed = learn(trainer_for(name, settings, state=halfway), 99, 198)
    assert resumed == learn(trainer_for(name, settings), 0, 198)


@pytest.mark.parametrize(("expected_value", "imitates"), [(-5, True), (5, False)])
def test_only_steps_that_beat_the_value_estimate_are_imitated(expected_value, imitates):
    shown = demonstration(trainer_for(CORRIDOR), CORRIDOR, {}, Discovery(1, np.full((12, 1), 2), 1))
    states = []
    for weight in (0.0, 5.0):
        trainer = trainer_for(CORRIDOR, imitation_coef=weight)
        trainer.network.value.bias.data.fill_(expected_value)
        learn(trainer, 0, 33, shown)
        states.append(outputs_for(trainer, shown.observations)[0].softmax(1)[:, 2].mean())
    assert states[1] > states[0] if imitates else states[1] == states[0]


def score(trainer, name):
    env = open_batch(recipe_for(name), 16)
    return np.mean([each["return"] for each in play(env, trainer.network, range(200), None)])


def test_an_agent_learns_from_pixels():
    trainer = trainer_for("toy_envs:Dot-v0", {"learner.num_envs": 16, "learner.minibatch_size": 64})
    assert score(trainer, "toy_envs:Dot-v0") < 0.5
    learn(trainer, 0, 8000)
    assert score(trainer, "toy_envs:Dot-v0") > 0.9


@pytest.mark.parametrize(("memory", "low", "high"), [(16, 0.95, 1), (0, 0.35, 0.65)])
def test_only_the_gru_recalls_a_cue(memory, low, high):
    settings = {
        "learner.num_envs": 16,
        "learner.minibatch_size": 64,
        "learner.network.memory": memory,
    }
    trainer = trainer_for("toy_envs:Cue-v0", settings, lr=3e-3)
    learn(trainer, 0, 8000)
    assert low <= score(trainer, "toy_envs:Cue-v0") <= high


def test_learning_sees_the_same_memories_as_acting_did():
    trainer = trainer_for("toy_envs:Counter-v0", {"learner.network.memory": 8})
    rollout = counting_rollout(trainer)
    trainer.network.encoder.update_statistics = lambda observations: None
    samples = trainer.ppo._prepare(rollout, None)[0]
    batch = samples.take(samples.shuffled(np.random.default_rng(0)))
    observations = as_tensors(batch.observations)
    in_runs = trainer.network(observations, batch.recall)[1]
    one_by_one = trainer.network(observations, Recall(batch.recall.memories))[1]
    assert 3 < batch.recall.firsts.sum() < 15
    assert torch.allclose(in_runs, one_by_one, atol=1e-5)
    assert (rollout.memories[rollout.observations[0][..., 0] == 0] == 0).all()


def test_a_demonstration_is_remembered_across_inference_batches(monkeypatch):
    settings, path = {"learner.network.memory": 8}, Discovery(1, np.full((12, 1), 2), 1.0)
    trainer = trainer_for(CORRIDOR, settings)
    whole = demonstration(trainer, CORRIDOR, settings, path)
    monkeypatch.setattr("kinlore.learn.imitation.INFERENCE_BATCH", 5)
    assert np.allclose(
        demonstration(trainer, CORRIDOR, settings, path).memories, whole.memories, atol=1e-6
    )
    assert (whole.memories[0] == 0).all() and whole.memories[1:].any(axis=1).all()


def test_runs_keep_steps_together_and_are_cut_at_their_longest():
    runs = Runs(np.arange(100), np.arange(100) % 90 == 0)
    rows = runs.shuffled(np.random.default_rng(1))
    assert sorted(rows) == list(range(100))
    assert sorted(rows[runs.firsts(rows)]) == [0, 64, 90]


def test_novelty_falls_where_the_agent_has_been_and_stays_high_elsewhere():
    trainer = trainer_for("toy_envs:Stairs-v0", {"learner.novelty.enabled": True})
    novelty = trainer.network.novelty

    def errors():
        return novelty(novelty.features([torch.tensor([1, 2, 150, 160])])).detach()

    learn(trainer, 0, 33)
    early = errors()
    learn(trainer, 33, 3300)
    assert (errors()[:2] < early[:2] / 10).all()
    assert (errors()[2:] > 10 * errors()[:2].max()).all()


def test_novelty_opens_a_lock_that_plain_ppo_cannot():
    successes = []
    for enabled in (False, True):
        settings = {"learner.novelty.enabled": enabled, "learner.num_envs": 16}
        trainer = trainer_for("toy_envs:Lock-v0", settings | {"learner.rollout_steps": 32})
        learn(trainer, 0, 40_000)
        successes.append(score(trainer, "toy_envs:Lock-v0"))
    assert successes == [0, 1]
