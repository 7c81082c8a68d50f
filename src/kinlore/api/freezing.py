"""Freeze the BOINC app with PyInstaller: a small launcher, and the worker in an archive."""

import importlib.util
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kinlore
from kinlore.base.errors import WorkError
from kinlore.engines.boinc import frozen, task_file

_SOURCES = Path(frozen.__file__).parent
_PROGRAM = Path(task_file.PROGRAM)
# These are imported by names that are only text, so PyInstaller cannot find them by itself.
_BY_NAME = ["gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "gymnasium.wrappers"]
_BY_NAME += ["kinlore.learn.algorithms", "kinlore.units.runners"]
_WHOLE = ("minigrid", "ale_py")
_VERSIONED = ("kinlore", "torch", "numpy", "gymnasium", "minigrid", "ale_py")
# Libraries reach for these if they happen to be installed, and no unit needs them.
_UNNEEDED = (
    *("tensorboard", "ray", "sqlalchemy", "fastapi", "IPython", "tkinter", "cryptography"),
    *("pytest", "_pytest", "hypothesis", "mypy", "kinlore.api"),
    *("matplotlib", "pandas", "scipy", "sklearn", "cv2", "jax"),
)
# A service may have no writable temporary folder, so the launcher unpacks itself in the slot.
_LAUNCHER_OPTIONS = ("--onefile", "--runtime-tmpdir=.", "--exclude-module=kinlore.api")
_LEFT_OUT = ("_internal/torch/test/", "_internal/torch/include/", "_internal/torch/bin/")


def freeze(
    scratch: Path, modules: Mapping[str, str | None], say: Callable[[str], None]
) -> tuple[Path, Path, dict[str, str]]:
    """Return the launcher, the archive, and the versions that the frozen worker reports."""
    say("Freezing the app with PyInstaller. This takes a few minutes.")
    with ThreadPoolExecutor(1) as pool:
        small = pool.submit(_build, scratch, "launcher", "launcher.py", *_LAUNCHER_OPTIONS)
        _build(scratch, _PROGRAM.stem, "frozen.py", *_worker_options(modules))
        small.result()
    folder = scratch / "dist" / _PROGRAM.stem
    for prefix in _LEFT_OUT:
        for file in (folder / prefix).rglob("*"):
            if file.is_file() and "shm_manager" not in file.name:
                file.unlink()
    say("Trying it, and packing it.")
    checked = _run([folder / task_file.PROGRAM, "check", *modules], "The frozen app")
    archive = scratch / task_file.ARCHIVE_NAME
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for file in sorted(folder.rglob("*")):
            # On Linux the links only repeat libraries that are found where they really are.
            if file.is_file() and not (file.is_symlink() and sys.platform == "linux"):
                packed.write(file, file.relative_to(folder).as_posix())
    return next(folder.parent.glob("launcher*")), archive, json.loads(checked.splitlines()[-1])


def _worker_options(modules: Mapping[str, str | None]) -> list[str]:
    installed = [name for name in _VERSIONED if importlib.util.find_spec(name)]
    options = [f"--python-option={option}" for option in ("u", "hash_seed=0", "X utf8")]
    options += [f"--hidden-import={name}" for name in (*frozen.CHILDREN, *modules)]
    options += [f"--collect-submodules={name}" for name in _BY_NAME]
    options += [f"--collect-all={name}" for name in _WHOLE if name in installed]
    options += [f"--collect-all={name.partition('.')[0]}" for name in modules]
    options += [f"--copy-metadata={name}" for name in installed]
    options += [f"--paths={folder}" for folder in modules.values() if folder]
    unneeded = sorted(set(_UNNEEDED) - _loaded_by(modules))
    return options + [f"--exclude-module={name}" for name in unneeded]


def _loaded_by(modules: Mapping[str, str | None]) -> set[str]:
    script = (
        "import importlib, json, sys; modules = json.loads(sys.argv[1]); "
        "sys.path[:0] = filter(None, modules.values()); "
        "list(map(importlib.import_module, modules)); print(); print(*sys.modules)"
    )
    names = _run([sys.executable, "-P", "-c", script, json.dumps(modules)], "Importing your code")
    return set(names.splitlines()[-1].split())


def _build(scratch: Path, name: str, script: str, *options: str) -> None:
    # A copy, since a script's own folder goes on the import path.
    (entry := scratch / f"kinlore_{script}").write_bytes((_SOURCES / script).read_bytes())
    places = {"distpath": "dist", "workpath": "build", "specpath": "."}
    command = [sys.executable, "-P", "-m", "PyInstaller", "--noconfirm", "--log-level=WARN"]
    command += [f"--{option}={scratch / place}" for option, place in places.items()]
    command += [f"--name={name}", f"--paths={Path(kinlore.__file__).parent.parent}", *options]
    folders = [option.partition("=")[2] for option in options if option.startswith("--paths=")]
    variables = {"PYINSTALLER_CONFIG_DIR": str(scratch / f"cache-{name}")}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.getenv("PYTHONPATH")]))
    _run([*command, entry], "PyInstaller", variables)


def _run(command: list[str | Path], what: str, variables: Mapping[str, str] | None = None) -> str:
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | dict(variables or {}),
    )
    if result.returncode:
        raise WorkError(f"{what} failed. Its log ends:\n\n{result.stderr[-3000:]}")
    return result.stdout
