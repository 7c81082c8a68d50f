"""The fused path, held to PyTorch's: the same gradients, steps, actions and checkpoints."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learning import SMALL, assert_alike, config, group_for, learn, shown_to, trainer_for
from support import CORRIDOR, recipe_for

from kinlore import WorkError
from kinlore.base.tensors import section, unpack
from kinlore.config.settings import Learner
from kinlore.corpus.discovery import Discovery, record
from kinlore.envs.codec import allocate
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.fused_ppo import FusedPPO
from kinlore.learn.algorithms.ppo import PPO
from kinlore.learn.backend import Fused
from kinlore.learn.collect.evaluation import play
from kinlore.learn.device import CPU
from kinlore.learn.kernels import network, optimiser
from kinlore.learn.kernels.optimiser import discounted_sums

FUSED = Fused()
GRID = "MiniGrid-GoToDoor-5x5-v0"
PROBLEMS = [
    ("CartPole-v1", {}),
    ("Pendulum-v1", {"max_episode_steps": 7}),
    ("Taxi-v4", {"max_episode_steps": 9}),
    ("toy_envs:Masked-v0", {}),
    (GRID, {}),
    (GRID, {"wrappers": ["minigrid.wrappers:ImgObsWrapper"]}),
    *(
        ("toy_envs:AnySpaces-v0", {"env_kwargs": {"observation": seen, "action": action}})
        for seen, action in [
            ("vector", "box"), ("scalar", "dials"), ("table", "unbounded"), ("discrete", "bits"),
        ]
    ),
]  # fmt: skip
NETWORKS = st.fixed_dictionaries(
    {
        "hidden": st.lists(st.sampled_from([1, 2, 7, 16, 33, 64]), max_size=3),
        "activation": st.sampled_from(["tanh", "relu", "elu", "gelu", "silu", "leaky_relu"]),
        "shared": st.booleans(),
    }
)
LEARNERS = st.fixed_dictionaries(
    {
        "algorithm": st.sampled_from(["ppo", "ppo", "a3c"]),
        "network": NETWORKS,
        "num_envs": st.sampled_from([1, 3, 17]),
        "rollout_steps": st.sampled_from([2, 9]),
        "epochs": st.just(2),
        "minibatch_size": st.sampled_from([50, 1000]),
        "scale_rewards": st.booleans(),
        "clip_rewards": st.booleans(),
        "lr_schedule": st.sampled_from(["constant", "linear"]),
        "clip_schedule": st.sampled_from(["constant", "linear"]),
        "noise_correlation": st.sampled_from([0, 0.9]),
    }
)
CONFIGS = [
    config(1),
    replace(
        config(2, lr=3e-3, gamma=0.9, clip_range=0.01, entropy_coef=0.3, imitation_coef=2.0),
        lived_at_end=100_000,
    ),
    config(3, gae_lambda=0.5, value_coef=2.0, max_grad_norm=100.0, weight_decay=5.0),
]


@functools.cache
def problem(index):
    return recipe_for(*PROBLEMS[index])


def both(index, learner, agents=3):
    """Return the two trainers, with the same weights, which are far from where learning starts."""
    recipe = problem(index)
    recipe = replace(recipe, settings=recipe.settings.model_copy(update={"learner": learner}))
    fused, reference = (
        kind(open_batch(recipe, agents * learner.num_envs), CONFIGS[:agents], backend)
        for kind, backend in ((FusedPPO, FUSED), (PPO, CPU))
    )
    states, rng = fused.states(), np.random.default_rng(0)
    for state in states:
        for name in fused.trained_names():
            state[name] += rng.normal(0, 0.05, state[name].shape).astype(np.float32)
    for trainer in (fused, reference):
        trainer.load_states(states)
    return fused, reference


def random_episode(recipe, seed, most_steps):
    with open_batch(recipe, 1) as env:
        env.reset(env.rows, [seed])
        for rng in [np.random.default_rng(seed)] * most_steps:
            if env.step(env.rows, env.actions.random(rng, 1, env.masks)).ended[0]:
                break
        return record(env, 0)


@pytest.mark.parametrize("index", range(len(PROBLEMS)))
@settings(max_examples=8)
@given(learner=LEARNERS, imitates=st.booleans())
def test_both_paths_take_the_same_steps(index, learner, imitates):
    fused, reference = both(index, learner := Learner(**learner))
    if imitates:
        episodes = [random_episode(problem(index), seed, most) for seed, most in ((1, 2), (2, 50))]
        replays = [shown_to(fused, *episodes), [], shown_to(fused, episodes[1])]
        fused.imitate(replays)
        reference.imitate(replays)
    for _ in range(2):
        fused.learn_once(learner.rollout_size)
        reference.learn_once(learner.rollout_size)
        for ours, theirs in zip(fused.states(), reference.states(), strict=True):
            assert {n: (a.dtype, a.ndim) for n, a in ours.items()} == {
                n: (a.dtype, a.ndim) for n, a in theirs.items()
            }
            assert_alike(ours, theirs, atol=5e-5)
            # Adam's first moment is a mean of the gradients, and hides no error in their size.
            mean = theirs["optimiser/mean"]
            assert abs(ours["optimiser/mean"] - mean).max() <= 1e-3 * abs(mean).max() + 1e-8
        reference.load_states(fused.states())
    assert fused.trained_names() == reference.trained_names()
    for ours, theirs in zip(fused.stats, reference.stats, strict=True):
        assert ours.metrics() == pytest.approx(theirs.metrics(), rel=1e-3, abs=1e-4)


@settings(max_examples=30)
@given(shape=NETWORKS, size=st.sampled_from([0.01, 1, 30]), count=st.sampled_from([1, 16, 131]))
def test_both_paths_value_alike_far_from_zero(shape, size, count):
    fused, reference = both(0, Learner(network=shape), agents=1)
    (state,) = fused.states()
    state["network/encoder.parts.0.moments.variance"][:] = 1
    for name in fused.trained_names():
        state[name] *= size if name.endswith("hidden.0.weight") else 1
    for trainer in (fused, reference):
        trainer.load_states([state])
    (seen,) = allocate(problem(0).facts.parts, count)
    seen[:] = np.random.default_rng(0).normal(0, 6, seen.shape)
    expected = reference.targets.values([torch.from_numpy(seen[None])], torch.zeros(1, count, 0))
    values = fused.network.values([seen[None]])
    np.testing.assert_allclose(values, expected[..., 0], 1e-4, 1e-5 * max(1, size))


@pytest.mark.parametrize("index", range(len(PROBLEMS)))
@pytest.mark.parametrize("seed", [None, 1])
def test_both_paths_play_alike(index, seed):
    results = []
    for trainer in both(index, Learner(), agents=2):
        with open_batch(problem(index), 6) as env:
            episodes = play(env, trainer.network, range(5), seed and np.random.default_rng(seed))
        results.append([each["return"] for own in episodes for each in own])
    assert results[0] == pytest.approx(results[1], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", ["CartPole-v1", "MiniGrid-DoorKey-5x5-v0"])
@pytest.mark.parametrize(("lanes", "limit"), [(3, 150), (140, 15)])
def test_a_compiled_match_keeps_the_books_as_single_steps_do(name, lanes, limit, monkeypatch):
    policy = group_for(name, CONFIGS[:2], {"max_episode_steps": limit}, FUSED).network

    def played():
        with open_batch(policy.recipe, 2 * lanes) as env:
            episodes = play(env, policy, range(lanes + 4), np.random.default_rng(0))
        paths = [env.actions_of(row).tolist() for row in env.rows]
        return episodes, paths, env.steps_taken, env.episodes_cut

    compiled = played()
    monkeypatch.setattr(network, "MOST_MULTIPLICATIONS", 1)  # No whole step fits in a call.
    assert played() == compiled


@pytest.mark.parametrize("name", ["Pendulum-v1", GRID])
def test_first_weights_are_drawn_as_pytorch_draws_them(name):
    ours, theirs = (trainer_for(name, compute=each).states()[0] for each in (FUSED, CPU))
    for key, array in section("network", ours).items():
        other = theirs[f"network/{key}"]
        if key.endswith(".weight"):
            spectra = [np.linalg.svd(each, compute_uv=False) for each in (array, other)]
            np.testing.assert_allclose(*spectra, 1e-4)
        elif key.endswith(".objects"):
            assert array.std() == pytest.approx(other.std(), rel=0.2)
        else:
            np.testing.assert_array_equal(array, other, strict=True)


@pytest.mark.parametrize(("name", "given"), PROBLEMS[:5])
def test_no_cut_and_no_group_changes_a_bit(name, given, monkeypatch):
    given = given | {"learner.minibatch_size": 8}
    whole = learn(group_for(name, CONFIGS, given, FUSED), 0, 198)
    for module in (network, optimiser):  # Each call of a kernel now does the least that it can.
        monkeypatch.setattr(module, "MOST_MULTIPLICATIONS", 1)
    halfway = learn(trainer_for(name, given, compute=FUSED), 0, 99)
    assert learn(trainer_for(name, given, halfway, FUSED), 99, 198) == whole


def test_a_long_update_shows_life_between_its_minibatches(monkeypatch):
    monkeypatch.setattr(optimiser, "MOST_MULTIPLICATIONS", 1)
    phases = []

    def pulse():
        phases.append(phase := recipe.watch.switch(""))
        recipe.watch.switch(phase)

    recipe = replace(recipe_for(CORRIDOR, SMALL | {"learner.minibatch_size": 3}), pulse=pulse)
    FusedPPO(open_batch(recipe, 3), CONFIGS[:1], FUSED).learn_once(33)
    assert phases.count("learning") == 2 * 11


@pytest.mark.parametrize(("first", "second"), [(FUSED, CPU), (CPU, FUSED)])
def test_an_agent_goes_on_learning_on_the_other_path(first, second):
    parent = learn(trainer_for("CartPole-v1", compute=first), 0, 99)
    moved, stayed = (
        unpack(learn(trainer_for("CartPole-v1", {}, parent, each), 99, 198))[0]
        for each in (second, first)
    )
    assert_alike(moved, stayed, atol=1e-5)


def test_imitation_alone_finds_the_far_end_of_a_corridor():
    trainer = trainer_for(CORRIDOR, compute=FUSED, imitation_coef=5.0)
    trainer.imitate([shown_to(trainer, Discovery(1, np.full((12, 1), 2), 1.0))])
    learn(trainer, 0, 1000)
    with open_batch(trainer.env.recipe, 1) as env:
        assert play(env, trainer.network, [0], None)[0][0]["return"] == 1


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("broken", ["policy.bias", "value.weight", "hidden.0.weight"])
def test_divergence_is_an_error_and_never_a_checkpoint(name, broken):
    trainer = trainer_for(name, compute=FUSED)
    trainer.network.weights[0, trainer.network.layout.places[broken]] = np.nan
    with pytest.raises(WorkError, match="diverged"):
        learn(trainer, 0, 33)


def test_weights_of_another_network_are_refused_by_name():
    parent = learn(trainer_for("CartPole-v1", {"learner.network.hidden": [64, 8]}), 0, 0)
    with pytest.raises(WorkError, match=r"do not fit(.|\n)*hidden\.2\.weight"):
        trainer_for("CartPole-v1", {}, parent, FUSED)


def test_discounted_sums_go_either_way_in_each_copy():
    values, decays = np.array([[[1, 10], [0, 20], [4, 30]]] * 2), np.full((2, 3, 2), [0.5, 0])
    back, forth = (discounted_sums(values, decays, backward=way) for way in (True, False))
    assert back.tolist() == [[[2, 10], [2, 20], [4, 30]]] * 2
    assert forth.tolist() == [[[1, 10], [0.5, 20], [4.25, 30]]] * 2
