"""Freeze the BOINC app with PyInstaller: a small launcher, and the worker in an archive."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kinlore
from kinlore.base.errors import WorkError
from kinlore.engines.boinc import frozen, task_file
from kinlore.engines.boinc.unpacking import LONGEST_PATH

Modules = Mapping[str, str | None]  # The user's, each with its folder unless it is installed.

_SOURCES = Path(frozen.__file__).parent
_PROGRAM = Path(task_file.PROGRAM).stem
# These are imported by names that are only text, so PyInstaller cannot find them by itself.
_BY_NAME = ["gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "gymnasium.wrappers"]
_BY_NAME += [f"kinlore.{name}" for name in ("corpus", "envs", "learn", "units")]
_WHOLE = ("minigrid", "ale_py")
# Each module's distribution, whose metadata holds its version and its licence.
_DISTRIBUTIONS = {name: name for name in ("kinlore", "torch", "numpy", "gymnasium", *_WHOLE)}
_DISTRIBUTIONS |= {"numba": "numba", "llvmlite": "llvmlite", "RNA": "ViennaRNA"}
# Libraries reach for these if they happen to be installed, and no unit needs them.
_UNNEEDED = (
    *("tensorboard", "ray", "sqlalchemy", "fastapi", "IPython", "tkinter", "cryptography"),
    *("pytest", "_pytest", "hypothesis", "mypy", "kinlore.api"),
    *("matplotlib", "pandas", "scipy", "sklearn", "cv2", "jax"),
)
# A service may have no writable temporary folder, so the launcher unpacks itself in the slot.
_LAUNCHER_OPTIONS = ["--onefile", "--runtime-tmpdir=."]
_LAUNCHER_OPTIONS += [f"--exclude-module={name}" for name in ("kinlore.api", "numpy", "rapidfuzz")]
_LEFT_OUT = ("torch/test", "torch/include", "torch/bin")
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
    _build(scratch, "launcher", "launcher.py", *_LAUNCHER_OPTIONS)
    return next((scratch / "dist").iterdir())


def freeze_worker(scratch: Path, modules: Modules, *, torch: bool) -> tuple[Path, dict[str, str]]:
    """Return the archive, and the versions that the frozen worker reports."""
    loaded = imported_by(modules)
    unneeded = (set(_UNNEEDED) - loaded.keys()) | (set() if torch else {"torch"})
    _build(scratch, _PROGRAM, "frozen.py", *_worker_options(modules, unneeded))
    folder = scratch / "dist" / _PROGRAM
    _trim(folder / "_internal")
    _add_sources(folder / "_internal", modules, loaded)
    # The kernels that it compiles suit only this processor, so they stay out of the archive.
    command: list[str | Path] = [folder / task_file.PROGRAM, "check", *modules]
    checked = _run(command, "The frozen app", {"NUMBA_CACHE_DIR": str(scratch / "kernels")})
    archive = scratch / task_file.ARCHIVE_NAME
    _pack(folder, archive)
    return archive, _answer_in(checked)


def imported_by(modules: Modules) -> dict[str, str | None]:
    """Return each module that importing these loads, with its file."""
    command = [sys.executable, "-P", "-c", _LIST_IMPORTS, json.dumps(modules)]
    return _answer_in(_run([*command], "Importing your code"))


def _worker_options(modules: Modules, unneeded: set[str]) -> list[str]:
    installed = [n for n in _DISTRIBUTIONS if n not in unneeded and importlib.util.find_spec(n)]
    options = [f"--python-option={option}" for option in ("u", "hash_seed=0", "X utf8")]
    options += [f"--hidden-import={name}" for name in (*frozen.CHILDREN, *installed, *modules)]
    options += [f"--collect-submodules={name}" for name in _BY_NAME]
    options += ["--collect-data=kinlore.envs"]
    options += [f"--collect-all={name}" for name in _WHOLE if name in installed]
    options += [f"--collect-all={name.partition('.')[0]}" for name in modules]
    options += [f"--copy-metadata={_DISTRIBUTIONS[name]}" for name in installed]
    options += [f"--paths={folder}" for folder in modules.values() if folder]
    return options + [f"--exclude-module={name}" for name in sorted(unneeded)]


def _trim(contents: Path) -> None:
    for prefix in _LEFT_OUT:
        for file in (contents / prefix).rglob("*"):
            if file.is_file() and "shm_manager" not in file.name:
                file.unlink()
    # Their paths are too long for Windows, so each package's licences become one file.
    for licences in contents.glob("*.dist-info/licenses"):
        with licences.with_name("LICENSES.txt").open("ab") as merged:
            for file in sorted(filter(Path.is_file, licences.rglob("*"))):
                heading = f"\n===== {file.relative_to(licences).as_posix()} =====\n\n"
                merged.write(heading.encode() + file.read_bytes())
                file.unlink()


def _add_sources(contents: Path, modules: Modules, loaded: Mapping[str, str | None]) -> None:
    """A host compares its copy of the user's modules with the study's by their text."""
    folders = [Path(folder) for folder in modules.values() if folder]
    for name, file in loaded.items():
        if file and (source := Path(file)).suffix == ".py":
            place = Path(*name.split("."))
            place = place / source.name if source.stem == "__init__" else place.with_suffix(".py")
            if name in modules or any(source == folder / place for folder in folders):
                (contents / place).parent.mkdir(parents=True, exist_ok=True)
                (contents / place).write_bytes(source.read_bytes())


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
    command += [f"--name={name}", f"--paths={Path(kinlore.__file__).parent.parent}", *options]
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
