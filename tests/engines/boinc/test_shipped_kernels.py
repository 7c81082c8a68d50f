"""The machine code that an app carries in place of a compiler."""

import pytest
from support import recipe_for

from kinlore import WorkError
from kinlore.base.native import linker, loader, shipped
from kinlore.base.platform import machine_code
from kinlore.envs.backends import cartpole
from kinlore.envs.registry import open_batch

pytestmark = pytest.mark.skipif(not machine_code.IS_SUPPORTED, reason="for x86-64")


def test_a_processor_without_avx2_runs_the_code_for_older_ones(tmp_path, monkeypatch):
    code = loader.compile_for(shipped.TARGETS["sse4"], cartpole.SOURCE, cartpole.NAMES)
    (tmp_path / shipped.file_name(cartpole.SOURCE, "sse4")).write_bytes(code)
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    monkeypatch.setitem(shipped.__cpu_features__, "AVX2", False)
    monkeypatch.setattr(cartpole, "_kernel_for", cartpole._kernel_for.__wrapped__)
    assert type(open_batch(recipe_for("CartPole-v1"), 64)) is cartpole.CompiledCartPole


def test_code_for_another_processor_is_never_run():
    arm = b"\x7fELF".ljust(18, b"\0") + (183).to_bytes(2, "little") + bytes(44)
    with pytest.raises(WorkError, match="not an ELF object for x86-64"):
        linker.link(arm, ())
