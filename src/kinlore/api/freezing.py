"""Freeze the BOINC app with PyInstaller: a small launcher, and the worker in an archive."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import kinlore
from kinlore.api import app_contents
from kinlore.api.app_contents import Modules
from kinlore.base.errors import WorkError
from kinlore.base.native import shipped
from kinlore.engines.boinc import frozen, task_file
from kinlore.engines.boinc.unpacking import LONGEST_PATH

_ROOT, _SOURCES = Path(kinlore.__file__).parent.parent, Path(frozen.__file__).parent
_PROGRAM = Path(task_file.PROGRAM).stem
_LIST_IMPORTS = """
import importlib, json, sys
modules = json.loads(sys.argv[1])
sys.path[:0] = filter(None, modules.values())
for name in modules:
    importlib.import_module(name)
files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
print("", json.dumps(files), sep="\\n")
"""


def freeze_launcher(scratch: Path) -> Path:
    _build(scratch, "launcher", "launcher.py", *app_contents.LAUNCHER_OPTIONS)
    return next((scratch / "dist").iterdir())


def freeze_worker(
    scratch: Path, modules: Modules, kernels: Callable[[], Mapping[str, bytes]], *, torch: bool
) -> tuple[Path, dict[str, str]]:
    """Return the archive, and the versions that the frozen worker reports."""
    loaded = imported_by(modules)
    sources = app_contents.own_sources(modules, loaded)
    needed = set(loaded)
    for name in app_contents.libraries_named_in(sources.values()) - needed:
        with contextlib.suppress(WorkError):  # Then it is optional, or no unit gets that far.
            needed |= imported_by({name: None}).keys()
    options = app_contents.worker_options(modules, needed, torch=torch)
    _build(scratch, _PROGRAM, "frozen.py", *options)
    folder = scratch / "dist" / _PROGRAM
    app_contents.trim(contents := folder / "_internal")
    # A host compares its copy of the user's modules with the study's by their text.
    files = {place: source.read_bytes() for place, source in sources.items()}
    files |= {shipped.FOLDER.relative_to(_ROOT) / name: code for name, code in kernels().items()}
    for place, data in files.items():
        (contents / place).parent.mkdir(parents=True, exist_ok=True)
        (contents / place).write_bytes(data)
    # Any kernels that it compiles suit only this processor, so they stay out of the archive.
    command: list[str | Path] = [folder / task_file.PROGRAM, "check", *modules]
    checked = _run(command, "The frozen app", {"NUMBA_CACHE_DIR": str(scratch / "kernels")})
    archive = scratch / task_file.ARCHIVE_NAME
    _pack(folder, archive)
    return archive, _answer_in(checked)


def imported_by(modules: Modules) -> dict[str, str | None]:
    """Return each module that importing these loads, with its file."""
    command = [sys.executable, "-P", "-c", _LIST_IMPORTS, json.dumps(modules)]
    return _answer_in(_run([*command], "Importing your code"))


def _pack(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            name = file.relative_to(folder).as_posix()
            if sys.platform == "win32" and len(name) > LONGEST_PATH:
                raise WorkError(
                    f"Windows hosts could not unpack {name}: a path in the app may have "
                    f"{LONGEST_PATH} characters. Shorten it, or take the file out of its package."
                )
            # On Linux the links only repeat libraries that are found where they really are.
            if not (file.is_symlink() and sys.platform == "linux"):
                packed.write(file, name)


def _build(scratch: Path, name: str, script: str, *options: str) -> None:
    scratch.mkdir()
    # A copy, since a script's own folder goes on the import path.
    (entry := scratch / f"kinlore_{script}").write_bytes((_SOURCES / script).read_bytes())
    places = {"distpath": "dist", "workpath": "build", "specpath": "."}
    command = [sys.executable, "-P", "-m", "PyInstaller", "--noconfirm", "--log-level=WARN"]
    command += [f"--{option}={scratch / place}" for option, place in places.items()]
    command += [f"--name={name}", f"--paths={_ROOT}", *options]
    folders = [option.partition("=")[2] for option in options if option.startswith("--paths=")]
    variables = {"PYINSTALLER_CONFIG_DIR": str(scratch / "cache")}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.getenv("PYTHONPATH")]))
    _run([*command, entry], "PyInstaller", variables)


def _run(command: list[str | Path], what: str, variables: Mapping[str, str] | None = None) -> str:
    # Not a pipe, which a process that it leaves running would keep open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        env = os.environ | dict(variables or {})
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        log.seek(0)
        text = log.read()
    if ended.returncode:
        raise WorkError(f"{what} failed. Its log ends:\n\n{text[-3000:]}")
    return text


def _answer_in(log: str) -> dict[str, Any]:
    """Libraries may print too, as they load and as they end."""
    return json.loads([line for line in log.splitlines() if line.startswith('{"')][-1])
