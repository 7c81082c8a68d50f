import numpy as np
import pytest
import torch
from learning import learn, shown_to, think, trainer_for
from support import CORRIDOR

from kinlore import WorkError
from kinlore.base.tensors import unpack
from kinlore.corpus.discovery import Discovery
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms import equations
from kinlore.learn.algorithms.demonstrations import Demonstrations
from kinlore.learn.algorithms.imitation import Examples
from kinlore.learn.algorithms.sequences import Sequences
from kinlore.learn.collect.evaluation import play
from kinlore.learn.networks.recurrent import RecurrentState

TO_THE_GOAL = Discovery(1, np.full((12, 1), 2), 1.0)


def counting_rollout(trainer):
    """Copy n always plays seed n."""
    reset = trainer.env.reset
    trainer.env.reset = lambda rows, seeds: reset(rows, rows)
    return trainer.collect(33, [np.random.default_rng(0)])


def test_no_stored_step_crosses_an_episode_boundary():
    rollout = counting_rollout(trainer_for("toy_envs:Counter-v0"))
    counts = rollout.observations[0][0, ..., 0]
    led_to = rollout.following(rollout.observations[0], rollout.last_observations[0])[0, ..., 0]
    assert (led_to == counts + 1).all()
    assert counts[:, 0].tolist() == [0, 1, 2] * 3 + [0, 1]
    assert counts[:, 1].tolist() == [0, 1, 2, 3] * 2 + [0, 1, 2]
    assert (rollout.rewards == 1).all()


def test_an_update_bootstraps_a_truncated_episode_from_its_real_last_observation():
    trainer = trainer_for("toy_envs:Counter-v0", {"learner.scale_rewards": False}, gamma=0.5)
    torch.nn.init.normal_(trainer.network.value.weight)
    samples = trainer.targets.samples(counting_rollout(trainer), None)
    targets = samples.targets[:, 3].reshape(11, 3)
    value_of_four = think(trainer, [[[4.0]]]).values.item()
    assert targets[2, 0] == pytest.approx(1, abs=1e-5)
    assert targets[3, 1] == pytest.approx(1 + 0.5 * value_of_four, abs=1e-5)


def test_a_child_learns_with_its_own_rate_and_clip_range(monkeypatch):
    parent = learn(trainer_for("CartPole-v1", lr=1e-2, clip_range=0.3), 0, 33)
    child, used = trainer_for("CartPole-v1", state=parent, lr=1e-5, clip_range=0.1), set()
    ceilings = equations.ceilings
    monkeypatch.setattr(equations, "ceilings", lambda *a: used.add(a[1].item()) or ceilings(*a))
    before = child.network.policy.weight.clone()
    learn(child, 33, 66)
    assert list(used) == pytest.approx([0.1])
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
        ("CartPole-v1", {}),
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
    shown = shown_to(trainer_for(CORRIDOR), TO_THE_GOAL)
    states = []
    for weight in (0.0, 5.0):
        trainer = trainer_for(CORRIDOR, imitation_coef=weight)
        trainer.network.value.bias.data.fill_(expected_value)
        trainer.imitate([shown])
        learn(trainer, 0, 33)
        states.append(think(trainer, shown[0][1].watched).outputs.softmax(1)[:, 2].mean())
    assert states[1] > states[0] if imitates else states[1] == states[0]


def score(trainer):
    env = open_batch(trainer.env.recipe, 16)
    return np.mean([each["return"] for each in play(env, trainer.network, range(200), None)[0]])


def test_an_agent_learns_from_pixels():
    trainer = trainer_for("toy_envs:Dot-v0", {"learner.num_envs": 16, "learner.minibatch_size": 64})
    assert score(trainer) < 0.5
    learn(trainer, 0, 8000)
    assert score(trainer) > 0.9


@pytest.mark.parametrize(("memory", "low", "high"), [(16, 0.95, 1), (0, 0.35, 0.65)])
def test_only_the_gru_recalls_a_cue(memory, low, high):
    settings = {
        "learner.num_envs": 16,
        "learner.minibatch_size": 64,
        "learner.network.memory": memory,
    }
    trainer = trainer_for("toy_envs:Cue-v0", settings, lr=3e-3)
    learn(trainer, 0, 8000)
    assert low <= score(trainer) <= high


def test_learning_sees_the_same_memories_as_acting_did():
    trainer = trainer_for("toy_envs:Counter-v0", {"learner.network.memory": 8})
    rollout = counting_rollout(trainer)
    samples = trainer.targets.samples(rollout, None)
    batch = samples.take(*samples.minibatches([np.random.default_rng(0)], 1))
    in_runs = trainer.network(batch.observations, batch.recurrent).values
    one_by_one = trainer.network(
        batch.observations, RecurrentState(batch.recurrent.memories)
    ).values
    assert 3 < batch.recurrent.firsts.sum() < 15
    assert torch.allclose(in_runs, one_by_one, atol=1e-5)
    assert (rollout.memories[rollout.observations[0][..., 0] == 0] == 0).all()


def test_a_demonstration_is_remembered_across_inference_batches(monkeypatch):
    trainer = trainer_for(CORRIDOR, {"learner.network.memory": 8})

    def memories():
        shown = [shown_to(trainer, TO_THE_GOAL, TO_THE_GOAL)]
        demonstrations = Examples(
            Demonstrations(trainer.env.recipe, shown, [0.99]), trainer.network, lambda: None
        )
        return demonstrations.samples(torch.ones(1), trainer.targets.values).memories

    whole = memories()
    monkeypatch.setattr("kinlore.learn.algorithms.imitation.INFERENCE_BATCH", 5)
    assert torch.allclose(memories(), whole, atol=1e-6)
    assert whole.any(1).tolist() == ([False] + [True] * 11) * 2


def test_runs_keep_steps_together_and_are_cut_at_their_longest():
    runs = Sequences(np.arange(100), np.arange(100) % 90 == 0)
    rows = runs.shuffled(np.random.default_rng(1))
    assert sorted(rows) == list(range(100))
    assert sorted(rows[runs.firsts(rows)]) == [0, 64, 90]


def test_novelty_falls_where_the_agent_has_been_and_stays_high_elsewhere():
    trainer = trainer_for("toy_envs:Stairs-v0", {"learner.novelty.enabled": True})
    novelty = trainer.network.novelty

    def errors():
        return novelty(novelty.features([torch.tensor([[1, 2, 150, 160]])])).detach()[0]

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
        successes.append(score(trainer))
    assert successes == [0, 1]
