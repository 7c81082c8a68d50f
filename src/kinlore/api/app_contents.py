"""What goes into the BOINC app, and what stays out so that volunteers download little."""

import ast
import importlib.util
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import kinlore
from kinlore.base.platform import machine_code
from kinlore.engines.boinc import frozen

Modules = Mapping[str, str | None]  # The user's, each with its folder unless it is installed.

# These are imported by names that are only text, so PyInstaller cannot find them by itself.
_BY_NAME = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "gymnasium.wrappers")
_OWN_BY_NAME = ("corpus", "envs", "learn", "units")
_WHOLE = ("minigrid", "ale_py")
# Each module's distribution, whose metadata holds its version and its licence.
_DISTRIBUTIONS = {name: name for name in ("kinlore", "torch", "numpy", "gymnasium", *_WHOLE)}
_DISTRIBUTIONS |= {"numba": "numba", "llvmlite": "llvmlite", "RNA": "ViennaRNA"}
# Libraries reach for these if they happen to be installed, and no unit needs them.
_UNNEEDED = (
    *("tensorboard", "ray", "sqlalchemy", "fastapi", "IPython", "tkinter", "cryptography"),
    *("pytest", "_pytest", "hypothesis", "mypy", "rich", "pygments", "pygame", "pydoc_data"),
    *("matplotlib", "pandas", "scipy", "sklearn", "cv2", "jax", "readline", "tqdm"),
    *("imageio_ffmpeg", "av", "moviepy", "mujoco", "h5py", "onnx", "onnxscript", "onnxruntime"),
)
_ONLY_FOR_TORCH = ("torch", "setuptools", "networkx", "ssl", "sqlite3")
_COMPILER = ("numba", "llvmlite")
_PICTURE_FORMATS = ("_avif", "_webp", "_imagingft", "_imagingcms", "_imagingtk")
_LIBRARIES = {*_UNNEEDED, *_ONLY_FOR_TORCH, *_COMPILER, "PIL"} - {"torch"}
# Without its extensions, rapidfuzz suggests a word in plain Python.
_LEFT_OUT = ("rapidfuzz/**/*.so", "rapidfuzz/**/*.pyd")
_LEFT_OUT_OF_TORCH = ("torch/test", "torch/include", "torch/bin")
# Not a wheel's other libraries: `strip` can break what auditwheel has patched.
_WITH_DEBUGGING_DATA = ("libpython*", "python3*/lib-dynload/*.so", "RNA/*.so", "yaml/*.so")

# A service may have no writable temporary folder, so the launcher unpacks itself in the slot.
LAUNCHER_OPTIONS = ["--onefile", "--runtime-tmpdir=.", *["--strip"] * (sys.platform == "linux")]
LAUNCHER_OPTIONS += [
    f"--exclude-module={name}"
    for name in ("kinlore.api", "kinlore.envs", "numpy", "rapidfuzz", "ssl", "_hashlib", "sqlite3")
]


def worker_options(modules: Modules, needed: Collection[str], *, torch: bool) -> list[str]:
    """Return PyInstaller's. `needed` are all the modules that the user's own import."""
    needed = set(needed)
    if None in modules.values():  # What an installed library imports later cannot be seen.
        needed |= {"pygame", "PIL"}
    unneeded = {*_UNNEEDED, "kinlore.api"} | set(_COMPILER if machine_code.IS_SUPPORTED else ())
    unneeded |= set(() if torch else _ONLY_FOR_TORCH)
    if importlib.util.find_spec("imageio"):  # Then MiniGrid has its WFC mazes, which need this.
        needed.add("networkx")
    if "PIL" not in needed:  # It scales Atari's screens, and reads those mazes' patterns.
        is_used = any(map(importlib.util.find_spec, ("ale_py", "imageio")))
        unneeded |= {f"PIL.{name}" for name in _PICTURE_FORMATS} if is_used else {"PIL"}
    unneeded -= needed
    installed = [n for n in _DISTRIBUTIONS if n not in unneeded and importlib.util.find_spec(n)]
    hidden = [*frozen.CHILDREN, *_own_modules(), *installed, *modules]
    options = [f"--python-option={option}" for option in ("u", "hash_seed=0", "X utf8")]
    options += [f"--hidden-import={name}" for name in hidden]
    options += [f"--collect-submodules={name}" for name in _BY_NAME]
    options += ["--collect-data=kinlore.envs"]
    options += [f"--collect-all={name}" for name in _WHOLE if name in installed]
    options += [f"--collect-all={name.partition('.')[0]}" for name in modules]
    options += [f"--copy-metadata={_DISTRIBUTIONS[name]}" for name in installed]
    options += [f"--paths={folder}" for folder in modules.values() if folder]
    return options + [f"--exclude-module={name}" for name in sorted(unneeded)]


def _own_modules() -> list[str]:
    """By their files, since PyInstaller would import each package, and PyTorch with them."""
    root = Path(kinlore.__file__).parent
    files = [file for name in _OWN_BY_NAME for file in sorted((root / name).rglob("[!_]*.py"))]
    return [".".join(file.relative_to(root.parent).with_suffix("").parts) for file in files]


def own_sources(modules: Modules, loaded: Mapping[str, str | None]) -> dict[Path, Path]:
    """Return the user's files among those loaded, by their places on the import path."""
    folders, sources = [Path(folder) for folder in modules.values() if folder], {}
    for name, file in loaded.items():
        if file and (source := Path(file)).suffix == ".py":
            place = Path(*name.split("."))
            place = place / source.name if source.stem == "__init__" else place.with_suffix(".py")
            if name in modules or any(source == folder / place for folder in folders):
                sources[place] = source
    return sources


def libraries_named_in(sources: Iterable[Path]) -> set[str]:
    """Return what these import, in functions too, of the libraries that would be left out."""
    names: set[str] = set()
    for node in (node for file in sources for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name for name in names if name.partition(".")[0] in _LIBRARIES}


def trim(contents: Path) -> None:
    for pattern in (*_LEFT_OUT, *(f"{folder}/**/*" for folder in _LEFT_OUT_OF_TORCH)):
        for file in contents.glob(pattern):
            if file.is_file() and "shm_manager" not in file.name:
                file.unlink()
    heavy = [file for pattern in _WITH_DEBUGGING_DATA for file in contents.glob(pattern)]
    if heavy and sys.platform == "linux":
        subprocess.run(["strip", "--strip-debug", *heavy], capture_output=True)
    # Their paths are too long for Windows, so each package's licences become one file.
    for licences in contents.glob("*.dist-info/licenses"):
        with licences.with_name("LICENSES.txt").open("ab") as merged:
            for file in sorted(filter(Path.is_file, licences.rglob("*"))):
                heading = f"\n===== {file.relative_to(licences).as_posix()} =====\n\n"
                merged.write(heading.encode() + file.read_bytes())
                file.unlink()
