"""Compiling once, keeping the result, and choosing between the kernels and PyTorch."""

import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from learning import assert_alike, learn, trainer_for
from support import CORRIDOR, recipe_for

from kinlore import WorkError
from kinlore.api import app_kernels
from kinlore.base.native import loader, shipped
from kinlore.base.platform import machine_code
from kinlore.envs.backends import cartpole
from kinlore.envs.backends.twin import TwinBatch
from kinlore.learn import backend
from kinlore.learn.kernels import native, network


class Compiler:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return b"machine code"


def test_slots_that_start_together_compile_once(tmp_path):
    compiler, files = Compiler(), [tmp_path / "new" / "kernels.bin"]
    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(lambda _: loader.cached(files, [], compiler), range(8)))
    assert (set(codes), compiler.calls) == ({b"machine code"}, 1)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.upper])
def test_a_damaged_file_is_never_run(tmp_path, damage):
    compiler, file = Compiler(), tmp_path / "kernels.bin"
    loader.cached([file], [], compiler)
    file.write_bytes(damage(file.read_bytes()))
    assert [loader.cached([file], [], compiler) for _ in range(2)] == [b"machine code"] * 2
    assert compiler.calls == 2


def test_changed_sources_are_compiled_again(tmp_path, monkeypatch):
    compiler = Compiler()
    source = tmp_path / "layers.py"
    for text in ("one", "one", "two"):
        source.write_text(text)
        loader.cached([tmp_path / "kernels.bin"], [source], compiler)
    assert compiler.calls == 2


def test_a_read_only_install_uses_the_next_folder_or_none(tmp_path):
    (tmp_path / "install").touch()  # Not even root can write below a file.
    compiler, closed = Compiler(), tmp_path / "install" / "kernels.bin"
    for _ in range(2):
        loader.cached([closed, tmp_path / "cache" / "kernels.bin"], [], compiler)
    assert compiler.calls == 1
    assert loader.cached([closed], [], compiler) == b"machine code"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names an x86 CPU")
def test_the_oldest_cpu_that_an_app_suits_learns_the_same(monkeypatch):
    def learned():
        trainer = trainer_for("MiniGrid-Empty-5x5-v0", compute=backend.Fused())
        trainer.learn_once(66)
        return trainer.states()[0]

    expected, oldest = learned(), native.kernels(shipped.TARGETS["sse4"])
    monkeypatch.setattr(network, "kernels", lambda: oldest)
    assert_alike(learned(), expected, atol=1e-5)


def test_an_app_is_given_the_kernels_of_the_learner_and_the_twins():
    found = app_kernels.libraries()
    assert found[native.SOURCE] == native.NAMES and found[cartpole.SOURCE] == cartpole.NAMES


def test_llvm_links_where_kinlore_cannot(monkeypatch):
    expected, processor = (
        learn(trainer_for("CartPole-v1", compute=backend.Fused()), 0, 66),
        machine_code.processor(),
    )
    monkeypatch.setattr(machine_code, "processor", lambda: processor)  # The same cache.
    monkeypatch.setattr(machine_code, "IS_SUPPORTED", False)
    linked = native.kernels.__wrapped__()
    monkeypatch.setattr(network, "kernels", lambda: linked)
    assert learn(trainer_for("CartPole-v1", compute=backend.Fused()), 0, 66) == expected


@pytest.mark.parametrize(
    ("name", "settings", "is_fused"),
    [
        ("CartPole-v1", {"learner.algorithm": "a3c", "learner.network.hidden": [512]}, True),
        ("MiniGrid-Empty-5x5-v0", {"learner.precision": "float32"}, True),
        ("CartPole-v1", {"learner.network.hidden": [513]}, False),
        ("CartPole-v1", {"learner.network.memory": 8}, False),
        ("CartPole-v1", {"learner.novelty.enabled": True}, False),
        ("CartPole-v1", {"learner.precision": "bfloat16"}, False),
        (CORRIDOR, {"learner.network.encoder": "toy_encoders:Flat"}, False),
        ("toy_envs:Dot-v0", {}, False),
    ],
)
def test_the_path_follows_from_the_network(name, settings, is_fused):
    chosen = backend.for_learning(recipe_for(name, settings | {"learner.device": "cpu"}), 1)
    assert (isinstance(chosen, backend.Fused), chosen.remark) == (is_fused, None)


def test_without_the_kernels_pytorch_learns_and_says_why(monkeypatch):
    def fail():
        raise WorkError("no memory may be executed")

    monkeypatch.setattr(native, "kernels", fail)
    monkeypatch.setattr(backend, "why_no_kernels", backend.why_no_kernels.__wrapped__)
    chosen = backend.for_learning(recipe_for("CartPole-v1", {"learner.device": "cpu"}), 1)
    assert str(chosen) == "cpu, float32"
    assert "no memory may be executed" in chosen.remark


def test_a_whole_study_loads_no_pytorch_numba_or_scipy():
    script = (
        "import sys; sys.path[:0] = sys.argv[1:]; from support import Bench; "
        "Bench(settings={'learner.device': 'cpu'}).run(); "
        "print({'torch', 'numba', 'scipy'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *sys.path], text=True)
    assert printed.splitlines()[-1] == "set()"


def test_cartpole_teaches_the_same_with_its_kernel_as_without(monkeypatch):
    def learned(kind):
        trainer = trainer_for("CartPole-v1", {"max_episode_steps": 20}, compute=backend.Fused())
        assert type(trainer.env) is kind
        return learn(trainer, 0, 330)

    expected = learned(cartpole.CompiledCartPole)
    monkeypatch.setattr(cartpole, "_kernel_for", lambda twin: None)
    assert learned(TwinBatch) == expected
