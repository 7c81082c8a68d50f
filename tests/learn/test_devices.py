"""The device path: on PyTorch's CPU device, on one that keeps a GPU's rules, and on a GPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from elsewhere import DEVICE, elsewhere
from learning import assert_alike, config, group_for, learn, shown_to
from support import CORRIDOR, recipe_for

from kinlore import WorkError
from kinlore.corpus.discovery import record
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.registry import open_batch
from kinlore.learn import device
from kinlore.learn.device import CPU, Compute
from kinlore.learn.transfer import download, namespace, upload

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CONFIGS = [config(1), config(2, lr=3e-3, gamma=0.9)]
EVERYTHING = {"learner.network.memory": 8, "learner.novelty.enabled": True}
EAGER_UPDATE = (
    "The update runs without a CUDA graph, and so more slowly: with memory, each minibatch has a "
    "shape of its own."
)
STUDIES = [
    ("CartPole-v1", {"max_episode_steps": 14}),
    ("MiniGrid-GoToDoor-5x5-v0", EVERYTHING),
    ("Pendulum-v1", {}),
    ("toy_envs:Masked-v0", {"learner.novelty.enabled": True}),
    ("toy_envs:Dot-v0", EVERYTHING),
    (CORRIDOR, {"learner.network.encoder": "toy_encoders:Flat"}),
]
FAMILIES = [
    *("CartPole-v1", "MiniGrid-KeyCorridorS3R1-v0", "MiniGrid-Fetch-5x5-N2-v0"),
    *("MiniGrid-GoToObject-6x6-N2-v1", "MiniGrid-MemoryS7-v0", "MiniGrid-PutNear-6x6-N2-v1"),
    *("MiniGrid-RedBlueDoors-6x6-v0", "MiniGrid-Unlock-v0", "MiniGrid-LavaGapS5-v0"),
    "MiniGrid-ObstructedMaze-1Dlh-v0",
]


def trained(name, settings, compute):
    """Return checkpoints and reports after imitation, a cut and a resumption."""
    settings = settings | {"learner.epochs": 4}  # The fourth call is a graph's first plain replay.
    configs = CONFIGS[:1] if "learner.network.encoder" in settings else CONFIGS
    first, second = (group_for(name, configs, settings, compute) for _ in range(2))
    with open_batch(first.env.recipe, 1) as env:
        env.reset(env.rows, [5])
        env.step(env.rows, env.actions.random(np.random.default_rng(0), 1, env.masks))
        second.imitate([shown_to(second, record(env, 0))] * len(configs))
    learn(first, 0, 66)
    second.load_states(first.states())
    learn(second, 66, 99)
    reports = [[(d.seed, len(d)) for d in agent_stats.successes] for agent_stats in first.stats]
    return second.states(), reports


def assert_learns_as_the_cpu_does(name, settings, compute, atol=2e-4):
    (states, reports), (expected, expected_reports) = (
        trained(name, settings, each) for each in (compute, CPU)
    )
    assert reports == expected_reports
    for state, other in zip(states, expected, strict=True):
        assert_alike(state, other, atol)


def assert_twin_is_the_same(name, on):
    env, rng = open_batch(recipe_for(name), 32), np.random.default_rng(0)
    env.reset(env.rows, env.rows)
    twin, rows = env.twin.on(namespace(on)), upload(env.rows, on)
    state = [upload(array.copy(), on) for array in env.state]
    for _ in range(30):
        actions = env.actions.random(rng, env.size, None)
        expected = env.step(env.rows, actions)
        outcome = twin.step(state, rows, upload(actions[:, 0], on), upload(env.lengths, on))
        ours = [*outcome, *state, *twin.observe(state, rows)]
        for tensor, array in zip(ours, [*expected, *env.state, *env.observations], strict=True):
            np.testing.assert_allclose(download(tensor), array, 1e-6, 1e-9, strict=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_twin_is_the_same_in_pytorch_as_in_numpy(name):
    with elsewhere():
        assert_twin_is_the_same(name, DEVICE)


@pytest.mark.parametrize(("name", "settings"), STUDIES[:2])
def test_a_twin_in_pytorch_teaches_what_it_does_in_numpy(name, settings):
    assert_learns_as_the_cpu_does(name, settings, Compute(CPU.device, hosts_twin=True))


@pytest.mark.parametrize(("name", "settings"), STUDIES)
def test_learning_in_graphs_keeps_to_a_gpus_rules(name, settings):
    with elsewhere() as mode:
        capture = None if "learner.network.encoder" in settings else mode.capture
        compute = Compute(DEVICE, hosts_twin=True, capture=capture)
        assert_learns_as_the_cpu_does(name, settings, compute)
    assert bool(mode.replays) == bool(capture)
    assert compute.remark == (EAGER_UPDATE if settings is EVERYTHING else None)


@pytest.mark.parametrize(("name", "settings"), STUDIES[:2])
def test_a_step_of_a_twins_rollout_is_one_launch_and_no_transfer(name, settings):
    counts = []
    for steps in (12, 30):
        with elsewhere() as mode:
            compute = Compute(DEVICE, hosts_twin=True, capture=mode.capture)
            group = group_for(name, CONFIGS, settings, compute)
            group.collect(steps, [np.random.default_rng(agent) for agent in range(2)])
        counts.append(np.array([mode.launches, mode.transfers]))
    assert (counts[1] - counts[0]).tolist() == [(30 - 12) // 3, 0]


@pytest.mark.parametrize("precision", [torch.float32, torch.float16])
def test_graphs_change_no_number(precision):
    """On a grid, with minibatches of two sizes, and a longer rollout at the end."""
    settings, states = {"learner.minibatch_size": 8, "learner.epochs": 1}, []
    with elsewhere() as mode:
        for capture in (None, mode.capture):
            compute = Compute(DEVICE, hosts_twin=True, capture=capture)
            group = group_for("MiniGrid-LavaGapS5-v0", CONFIGS[:1], settings, compute)
            if precision == torch.float16:  # The simulated device has no autocast.
                group.optimiser._loss_scale = torch.full((1, 1), 64.0, device=DEVICE)
            states.append(learn(group, 0, 105))
    assert states[0] == states[1] and compute.remark is None and mode.replays > 35


def test_a_failed_capture_changes_no_number_and_is_reported():
    def capture(function):
        function()
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")

    eager, failing = (Compute(CPU.device, hosts_twin=True, capture=c) for c in (None, capture))
    states = [learn(group_for("CartPole-v1", CONFIGS, {}, c), 0, 66) for c in (eager, failing)]
    assert states[0] == states[1]
    assert failing.remark == " ".join(
        f"{what} runs without a CUDA graph, and so more slowly: CUDA out of memory."
        for what in ("The rollout step", "The update")
    )


@pytest.mark.parametrize("name", ["CartPole-v1", "MiniGrid-GoToDoor-5x5-v0"])
@pytest.mark.parametrize("threshold", [None, 0.0, 12.0])
def test_episodes_counted_in_bulk_are_those_counted_one_by_one(name, threshold):
    settings = {"learner.num_envs": 24, "max_episode_steps": 17}
    configs = [replace(each, baseline=Baseline(threshold=threshold)) for each in CONFIGS]
    found = []
    for compute in (CPU, Compute(CPU.device, hosts_twin=True)):
        group = group_for(name, configs, settings, compute)
        group.seeds, reports = range(16), []
        for rollout, steps in enumerate((1, 14, 70)):
            group.collect(24 * steps, [np.random.default_rng([rollout, n]) for n in range(2)])
            for stats in group.stats:
                reports.append([(d.seed, d.total, d.actions.tolist()) for d in stats.successes])
                reports.append(list(stats.judge.recent_returns))
        env = group.env
        reports += [env.episodes_cut, env.steps_taken, env.seeds.tolist(), env.lengths.tolist()]
        found.append((reports, group.stats[1].metrics()))
    assert found[1][0] == found[0][0] and found[1][1] == pytest.approx(found[0][1])
    assert len(group.stats[0].judge.recent_returns) == 100


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns(precision):
    settings = {"learner.num_envs": 16, "learner.minibatch_size": 64} | EVERYTHING
    group = group_for(
        "toy_envs:Cue-v0", [config(lr=3e-3)], settings, Compute(CPU.device, precision)
    )
    learn(group, 0, 10_000)
    group.stats[0].clear()
    learn(group, 10_000, 11_000)
    assert group.stats[0].metrics()["return"] > 0.8  # Guessing gets a half.
    assert group.states()[0]["network/policy.weight"].dtype == np.float32


def test_float16_backs_off_from_an_overflow_and_still_finds_divergence():
    group = group_for("CartPole-v1", [config(value_coef=100)], {}, Compute(CPU.device, torch.half))
    before = group.network.value.weight.clone()
    learn(group, 0, 660)
    assert group.optimiser._loss_scale < 1000
    assert group.network.value.weight.isfinite().all()
    assert not group.network.value.weight.equal(before)
    group.network.value.weight.data.fill_(1e30)
    with pytest.raises(WorkError, match="diverged"):
        learn(group, 660, 2000)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True}, torch.bfloat16),
        ({"cpu_name": "AMD EPYC", "avx512_bf16": False}, torch.float32),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True}, torch.float32),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, torch.bfloat16),
    ],
)
def test_a_cpu_uses_bfloat16_for_images_only_where_it_is_faster(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    on_cpu = {"learner.device": "cpu"}
    images = device.choose(recipe_for("toy_envs:Dot-v0", on_cpu), 1)
    assert images.precision == expected
    assert device.choose(recipe_for("CartPole-v1", on_cpu), 1).precision == torch.float32
    assert learn(group_for("toy_envs:Dot-v0", CONFIGS, {}, images), 0, 33)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16, torch.float16])
def test_a_sound_device_passes_the_self_test(precision):
    assert device.self_test(Compute(CPU.device, precision)) is None


def test_wrong_arithmetic_fails_the_self_test(monkeypatch):
    bmm = torch.bmm
    monkeypatch.setattr(
        torch, "bmm", lambda a, b: bmm(a, b) * (1.05 if a.dtype == torch.half else 1)
    )
    assert "wrong answers" in device.self_test(Compute(CPU.device, torch.half))


@pytest.fixture
def card(monkeypatch):
    """The driver reports one GPU, on which no arithmetic can run."""
    for name, answer in {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (8, 6),
        "mem_get_info": (2**33, 2**33),
        "memory_reserved": 0,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    to = torch.Tensor.to

    def refuse(tensor, *args, **kwargs):
        if args and isinstance(args[0], torch.device) and args[0].type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nmore")
        return to(tensor, *args, **kwargs)

    monkeypatch.setattr(torch.Tensor, "to", refuse)


@pytest.mark.parametrize(
    ("settings", "agents", "reason"),
    [
        ({}, 8, "too small to use it.*gives 128"),
        ({}, 64, r"failed a self-test \(CUDA error: no kernel image is available\)"),
        ({"learner.num_envs": 1024}, 1, "4,096 samples.*minibatch_size gives 256"),
        ({"learner.num_envs": 65_536}, 64, "it has 8.0 GB free"),
        ({"learner.algorithm": "a3c"}, 64, "A3C runs on CPU cores"),
    ],
)
def test_auto_leaves_a_gpu_alone_and_says_why(card, settings, agents, reason):
    compute = device.choose(recipe_for("CartPole-v1", settings), agents)
    assert compute.device == CPU.device
    assert re.search(reason, compute.remark)


@pytest.mark.parametrize(("name", "reason"), [("cuda", "self-test"), ("cuda:1", "only cuda:0")])
def test_cuda_fails_with_the_reason(card, name, reason):
    with pytest.raises(WorkError, match=reason):
        device.choose(recipe_for("CartPole-v1", {"learner.device": name}), 1)


@pytest.mark.parametrize(
    ("capability", "expected"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)]
)
def test_a_gpu_gets_the_precision_that_it_has(card, monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    monkeypatch.setattr(device, "self_test", lambda compute: None)
    compute = device.choose(recipe_for("toy_envs:Dot-v0"), 1)
    assert (str(compute.device), compute.precision) == ("cuda:0", expected)
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    for width, precision in ((512, expected), (256, torch.float32)):
        settings = {"learner.network.hidden": [width], "learner.device": "cuda"}
        assert device.choose(recipe_for("CartPole-v1", settings), 1).precision == precision


def test_a_gpu_captures_graphs_unless_the_encoder_is_the_users(card, monkeypatch):
    monkeypatch.setattr(device, "self_test", lambda compute: None)
    assert device.choose(recipe_for("toy_envs:Dot-v0"), 1).capture
    compute = device.choose(recipe_for(*STUDIES[-1]), 1)
    assert not compute.capture and "an encoder of your own" in compute.remark


@needs_gpu
@pytest.mark.parametrize("name", FAMILIES)
def test_a_twin_is_the_same_on_a_gpu(name):
    assert_twin_is_the_same(
        name, device.choose(recipe_for(name, {"learner.device": "cuda"}), 1).device
    )


@needs_gpu
@pytest.mark.parametrize(("name", "settings"), STUDIES[:5])
def test_a_gpu_learns_what_the_cpu_does(name, settings):
    exact = {"learner.device": "cuda", "learner.precision": "float32"}
    compute = device.choose(recipe_for(name, exact), 2)
    assert_learns_as_the_cpu_does(name, settings, compute, 2e-3)
    assert compute.remark == (EAGER_UPDATE if settings is EVERYTHING else None)
