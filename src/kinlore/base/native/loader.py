"""Load kernels as machine code for this CPU, from a cache that the first use fills."""

import contextlib
import hashlib
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import platformdirs

from kinlore.base.errors import WorkError
from kinlore.base.files import write_atomically
from kinlore.base.native import linker, shipped
from kinlore.base.native.linker import Library as Library
from kinlore.base.platform import child, machine_code
from kinlore.base.subproc import read_messages

COMPILER = "kinlore.base.native.compiler"
_FOLDER = Path(__file__).parent
_PATIENCE_SECONDS = 60  # With another process's compiler, which its owner may have suspended.
# The compiler optimises all the kernels together, once. A user's own settings must not reach it.
_NUMBA_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_DISABLE_JIT": "0", "NUMBA_DEBUGINFO": "0"}
_engines: list[Any] = []  # They own the memory of the code.


def this_cpu() -> tuple[str, str]:
    from llvmlite import binding as llvm

    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system, and then goes by the name.
        features = ""
    return llvm.get_host_cpu_name(), features


def target_machine(cpu: str, features: str) -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu, features, opt=3, reloc=reloc, jit=True)


def load(
    source: str, names: Sequence[str], sources: Sequence[Path], cpu: tuple[str, str] | None = None
) -> Library:
    """Return these kernels of the module `source`, or raise WorkError.

    It takes seconds the first time in an install, and again when any of `sources` has changed.
    A caller names `SOURCE` and `NAMES`, by which `boinc bundle` compiles them for the app.
    """
    if shipped.FOLDER.exists():
        return shipped.load(source, names)
    target = cpu or machine_code.processor() or this_cpu()
    name = f"kernels-{_digest(repr((_FOLDER, source, target)).encode()).hex()[:16]}.bin"
    chosen, users = os.getenv("NUMBA_CACHE_DIR", ""), platformdirs.user_cache_dir("kinlore")
    folders = filter(Path.is_absolute, [Path(chosen), _FOLDER / "__pycache__", Path(users)])
    code = cached(
        [folder / name for folder in folders],
        [*sources, *_FOLDER.glob("*.py")],
        lambda: compile_for(cpu or this_cpu(), source, names),
    )
    if machine_code.IS_SUPPORTED:  # That spares each slot the 40 MB of LLVM.
        return linker.link(code, names)
    return _link_with_llvm(code, names, cpu or this_cpu())


def _link_with_llvm(code: bytes, names: Sequence[str], cpu: tuple[str, str]) -> Library:
    from llvmlite import binding as llvm

    try:
        llvm.check_jit_execution()
    except OSError:
        raise WorkError(machine_code.FORBIDDEN) from None
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(*cpu))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return linker.entry_points(engine.get_function_address, names)


def cached(files: list[Path], sources: Sequence[Path], make: Callable[[], bytes]) -> bytes:
    """Keep what `make` gives in the first of `files` that can be written, if any can."""
    import llvmlite

    # A frozen app may have no sources, but each of its versions has a folder of its own.
    texts = [source.read_bytes() for source in sorted(sources) if source.exists()]
    stamp = _digest(llvmlite.__version__.encode(), *texts)

    def read() -> bytes | None:
        for file in files:
            with contextlib.suppress(OSError):
                data = file.read_bytes()
                if data[: len(stamp)] == _digest(stamp, code := data[len(stamp) :]):
                    return code
        return None

    if code := read():
        return code
    with _turn(files):
        if code := read():
            return code
        code = make()
        for file in files:
            with contextlib.suppress(OSError):
                write_atomically(file, _digest(stamp, code) + code, sync=False)
                break
    return code


@contextlib.contextmanager
def _turn(files: list[Path]) -> Iterator[None]:
    """Slots that start together wait for one compiler. It only saves work, so it may fail."""
    from filelock import FileLock, Timeout  # Slow to import, and needed once in an install.

    with contextlib.ExitStack() as held:
        for file in files:
            with contextlib.suppress(OSError, NotImplementedError):
                file.parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(Timeout):
                    held.enter_context(FileLock(file.with_suffix(".lock"), _PATIENCE_SECONDS))
                break
        yield


def compile_for(cpu: tuple[str, str], source: str, names: Sequence[str]) -> bytes:
    settings = _NUMBA_SETTINGS | {"NUMBA_CPU_NAME": cpu[0], "NUMBA_CPU_FEATURES": cpu[1]}
    kernels = " ".join([source, *names])
    compiler = child.start(COMPILER, subprocess.PIPE, KINLORE_KERNELS=kernels, **settings)  # type: ignore[arg-type]
    try:
        reply, log = compiler.process.communicate()
    finally:
        compiler.kill()
    for message in read_messages(BytesIO(reply)):
        return message.arrays["code"].tobytes()
    raise WorkError(f"Compiling the kernels failed.\n{log.decode(errors='replace')[-3000:]}")


def _digest(*pieces: bytes) -> bytes:
    return hashlib.sha256(b"".join(pieces)).digest()
