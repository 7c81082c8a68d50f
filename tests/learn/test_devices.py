"""The device path: on PyTorch's CPU device, on one that keeps a GPU's rules, and on a GPU."""

import re

import numpy as np
import pytest
import torch
from elsewhere import DEVICE, elsewhere
from learning import assert_alike, config, group_for, learn, shown_to
from support import CORRIDOR, recipe_for

from kinlore import WorkError
from kinlore.corpus.discovery import record
from kinlore.envs.registry import open_batch
from kinlore.learn import device
from kinlore.learn.device import CPU, Compute
from kinlore.learn.transfer import download, namespace, upload

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CONFIGS = [config(1), config(2, lr=3e-3, gamma=0.9)]
EVERYTHING = {"learner.network.memory": 8, "learner.novelty.enabled": True}
STUDIES = [
    ("CartPole-v1", {"max_episode_steps": 14}),
    ("MiniGrid-GoToDoor-5x5-v0", EVERYTHING),
    ("Pendulum-v1", {}),
    ("toy_envs:Masked-v0", {}),
    ("toy_envs:Dot-v0", EVERYTHING),
    (CORRIDOR, {"learner.network.encoder": "toy_encoders:Flat"}),
]
FAMILIES = [
    *("CartPole-v1", "MiniGrid-KeyCorridorS3R1-v0", "MiniGrid-Fetch-5x5-N2-v0"),
    *("MiniGrid-GoToObject-6x6-N2-v0", "MiniGrid-MemoryS7-v0", "MiniGrid-PutNear-6x6-N2-v0"),
    *("MiniGrid-RedBlueDoors-6x6-v0", "MiniGrid-Unlock-v0", "MiniGrid-LavaGapS5-v0"),
    "MiniGrid-ObstructedMaze-1Dlh-v0",
]


def trained(name, settings, compute):
    """Return checkpoints and reports after imitation, a cut and a resumption."""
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
def test_learning_keeps_to_a_gpus_rules(name, settings):
    with elsewhere():
        assert_learns_as_the_cpu_does(name, settings, Compute(DEVICE, hosts_twin=True))


@pytest.mark.parametrize(("name", "settings"), STUDIES[:2])
def test_no_step_of_a_twins_rollout_leaves_the_device(name, settings):
    transfers = []
    for steps in (6, 60):
        with elsewhere() as mode:
            group = group_for(name, CONFIGS, settings, Compute(DEVICE, hosts_twin=True))
            group.collect(steps, [np.random.default_rng(agent) for agent in range(2)])
        transfers.append(mode.transfers)
    assert transfers[0] == transfers[1] > 0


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
    assert_learns_as_the_cpu_does(name, settings, device.choose(recipe_for(name, exact), 2), 2e-3)
