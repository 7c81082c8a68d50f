import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning import trainer_for
from support import cli, cli_json, submission_for

from kinlore import InputError
from kinlore.api.earlier import given_for
from kinlore.config.pytorchrl import translate
from kinlore.config.request import read_request
from kinlore.config.resolve import check, default_name, identity, resolve
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.store.workspace import Workspace

SECRET = "s3cr3t0123456789"
ATARI = f"""
env_id: PitfallNoFrameskip-v4
wandb_key: {SECRET}
start_env_steps: 2_000_000
target_env_steps : 2_500_000
num_env_processes: 32
num_steps: 64
num_mini_batch: 8
ppo_epoch: 2
lr: 1e-4
clip_param: 0.15
value_loss_coef: 1.5
sticky_actions: True
episodic_life: false
clip_rewards: true
frame_skip: 0
frame_stack: 3
recurrent_net: GRU
ext_adv_coeff: 4.0
int_adv_coeff: 1.0
gamma_intrinsic: 0.9
predictor_proportion: 0.5
log_dir: /somewhere
"""


def read(text, settings=None):
    Path("conf.yaml").write_text(text)
    return read_request("conf.yaml", settings)


def test_a_file_is_read_as_pytorchrl_means_it():
    request = read(ATARI, {"learner.epochs": 5})
    settings = check(request.given)
    learner = settings.learner
    assert (settings.env, settings.env_steps) == ("ALE/Pitfall-v5", 500_000)
    assert (learner.num_envs, learner.rollout_steps, learner.minibatch_size) == (32, 64, 256)
    assert (learner.lr, learner.clip_range, learner.value_coef) == (1e-4, 0.15, 0.75)
    assert learner.novelty.plain() == {
        "enabled": True,
        "coef": 0.25,
        "gamma": 0.9,
        "proportion": 0.5,
        "normalise_apart": True,
        "advantage_scale": 4,
    }
    assert settings.atari.fire_on_reset and not learner.scale_rewards
    assert learner.network.memory and learner.clip_rewards and learner.epochs == 5
    assert (settings.atari.sticky_actions, settings.atari.frame_stack) == (0.25, 3)
    assert (settings.max_episode_steps, settings.atari.episodic_life) == (4500, False)
    assert request.notice.endswith("no effect here: frame_skip, log_dir, wandb_key.")


def test_what_a_file_leaves_out_is_off():
    settings = check(read("env_id: PongNoFrameskip-v4\nrecurrent_net: null\nseed: 4").given)
    assert (settings.atari.sticky_actions, settings.learner.network.memory) == (0, 0)
    assert (settings.learner.novelty.enabled, settings.seed) == (False, 4)


def test_kinlores_own_keys_mean_what_they_do_elsewhere():
    settings = check(read(ATARI + "atari: {fire_on_reset: no}", {"learner.value_coef": 3}).given)
    assert (settings.atari.fire_on_reset, settings.learner.value_coef) == (False, 3)


def test_frames_are_skipped_and_then_stacked_outside_atari():
    assert read("env_id: Pendulum-v1\nframe_skip: 2\nframe_stack: 3").given["wrappers"] == [
        {"gymnasium.wrappers.RepeatAction": {"num_repeats": 2}},
        {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 3}},
    ]


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("polyak: 0.995\nagent_name: TD3", "for TD3"),
        ("noise: OU\nlog_dir: /tmp/pendulum_ddpg", "for DDPG"),
        ("lr_q: 0.001\ndual_constraint: 0.1", "MPO"),
        ("horizon: 12\nbuffer_size: 1000", "for MPC"),
        ("clip_param: 0.2\nalgorithm: sac", "for SAC"),
    ],
)
def test_a_file_for_another_algorithm_is_refused_by_name(lines, named):
    for first in ("env_id: Pendulum-v1", "num_env_processes: 1"):
        with pytest.raises(InputError, match=named):
            read(f"{first}\n{lines}")


def test_a_sac_file_selects_sac_with_its_own_pace():
    lines = "num_env_processes: 2\nmini_batch_size: 64\nupdate_every: 4\nnum_updates: 1\nlr: 3e-4"
    request = read(f"env_id: Pendulum-v1\n{lines}\npolyak: 0.995\nstart_steps: 100\nnn: MLP")
    learner = submission_for("Pendulum-v1", request.given).settings.learner
    assert (learner.algorithm, learner.lr, learner.scale_rewards) == ("sac", 3e-4, True)
    assert learner.epochs / learner.minibatch_size == 1 / 8  # Updates for each step.
    assert (learner.sac.target_rate, learner.sac.random_steps) == (0.005, 200)
    assert request.notice.endswith("no effect here: nn.")


def test_a_ppo_run_may_have_any_name():
    assert read(ATARI + "agent_name: ppo-against-sac").given["learner.epochs"] == 2


def test_a_likely_typo_is_pointed_out():
    assert "meant to be entropy_coef" in read("env_id: CartPole-v1\nentropy_coeff: 0.1").notice


def test_a_quoted_number_is_a_number():
    quoted = ATARI.replace("2_500_000", "'2.5e6'").replace("coeff: 4.0", 'coeff: "4.0"')
    assert check(read(quoted).given) == check(read(ATARI).given)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("2_500_000", "2_000_000", "target_env_steps"),
        ("num_mini_batch: 8", "num_mini_batch: 0", "num_mini_batch"),
        ("GRU", "LSTM", "recurrent_net"),
        ("ext_adv_coeff: 4.0", "ext_adv_coeff: 0", "ext_adv_coeff"),
        ("sticky_actions: True", "sticky_actions: 3", "sticky_actions"),
    ],
)
def test_a_wrong_value_is_named(old, new, named):
    with pytest.raises(InputError, match=named):
        read(ATARI.replace(old, new))


@pytest.mark.parametrize("value", [f"*{SECRET}", f"!{SECRET} x", f"'{SECRET}", f"[{SECRET}]"])
def test_not_even_a_malformed_key_is_quoted(value):
    assert SECRET not in repr(read(ATARI.replace(SECRET, value)))


@given(
    st.dictionaries(
        st.sampled_from([line.split(":")[0].strip() for line in ATARI.strip().splitlines()]),
        st.none()
        | st.booleans()
        | st.integers(-3, 10**20)
        | st.floats()
        | st.text(max_size=3)
        | st.just([1]),
    )
)
def test_any_values_give_settings_or_a_clear_error(document):
    with contextlib.suppress(InputError):
        assert check(translate({"env_id": "PongNoFrameskip-v4"} | document)[0]).env


def test_training_spends_the_difference_and_keeps_no_secret(tmp_path):
    Path("conf.yaml").write_text(
        f"env_id: CartPole-v1\nwandb_key: {SECRET}\nstart_env_steps: 5000\ntarget_env_steps: 7000\n"
        "num_env_processes: 4\nnum_steps: 16\nnum_mini_batch: 2\nppo_epoch: 1\nframe_stack: 2\n"
    )
    result = cli("train", "conf.yaml", "--set", "population.generations=1", "--workers", 1)
    assert result.stderr.count("no effect") == 1
    assert SECRET not in result.stdout + result.stderr
    assert 1900 < cli_json("status")["env_steps"] <= 2000
    files = [file for file in (tmp_path / "runs").rglob("*") if file.is_file()]
    assert files and not any(SECRET.encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize("name", [None, "mine"])
def test_a_study_of_the_earlier_reading_resumes_with_what_it_stored(name):
    request = read("env_id: CartPole-v1\nvalue_loss_coef: 2\nnum_env_steps: 3_000")
    stored = {"env": "CartPole-v1", "learner.value_coef": 2, "env_steps": 3000}
    submission = submission_for("CartPole-v1")
    facts = submission.probe.facts

    def add(given):
        departures = identity(given, facts)
        own = replace(
            submission, name=name or default_name("conf", 0, departures), identity=departures,
            settings=resolve(given, facts),
        )  # fmt: skip
        with Workspace(Path("runs"), create=True) as runs, runs.database.writing() as connection:
            submit_study(runs, connection, own)

    assert given_for(request, Path("runs"), name, (), None)["learner.value_coef"] == 1
    add(stored)
    assert given_for(request, Path("runs"), name, (), None) == stored
    assert given_for(request, Path("runs"), "another", (), None)["learner.value_coef"] == 1
    edited = read("env_id: CartPole-v1\nvalue_loss_coef: 3")
    assert given_for(edited, Path("runs"), name, (), None)["learner.value_coef"] == 1.5


def test_the_two_advantages_are_standardised_apart_and_then_weighed():
    given = read("env_id: CartPole-v1\next_adv_coeff: 3\nint_adv_coeff: 0.5").given
    trainer = trainer_for(given.pop("env"), given)
    rollout = trainer.collect(33, [np.random.default_rng(0)])
    surprises = 100 * torch.rand(rollout.rewards.shape)
    samples = trainer.targets.samples(rollout, surprises)
    seen = [part.flatten(1, 2) for part in rollout.observations]
    values = trainer.targets.values(seen, rollout.memories.flatten(1, 2))[0]
    raw = samples.targets[:, 3:] - values
    each = (raw - raw.mean(0)) / raw.std(0, correction=0)
    expected = 3 * each[:, 0] + 0.5 * each[:, 1]
    torch.testing.assert_close(samples.targets[:, 1], expected, atol=1e-3, rtol=1e-3)


def test_an_environment_that_only_pytorchrl_has_can_be_shown_but_not_trained():
    Path("conf.yaml").write_text("env_id: MiniGrid-Elsewhere-v0\nnum_env_steps: 3_000")
    assert cli_json("config", "conf.yaml")["env_steps"] == 3000
    assert "MiniGrid-Elsewhere-v0" in cli("train", "conf.yaml", code=2).stderr
