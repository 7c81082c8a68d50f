"""Make a Windows Python under Wine, with this environment's versions, in the given folder.

Then `FOLDER/python ARGUMENTS` runs it on this checkout, and `FOLDER/wine PROGRAM` runs a Windows
program with no Python in sight.
"""

import importlib.metadata
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path, PureWindowsPath

ROOT = Path(__file__).resolve().parent.parent
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# pip judges markers as Linux: it would ask for PyTorch's CUDA packages, and miss Windows's own.
BY_HAND = ["sympy", "networkx", "fsspec", "setuptools", "colorama", "pefile", "pywin32-ctypes"]
BY_HAND += ["tzdata", "pytest", "hypothesis"]
WINE = {
    "WINEDEBUG": "-all",
    # No installers of Mono and Gecko, and no debugger. Wine's C runtime lacks what NumPy needs.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=;winemenubuilder.exe=;ucrtbase=n,b",
    "KMP_AFFINITY": "disabled",  # Or PyTorch's OpenMP fails at import.
}
# Wine takes milliseconds to resolve a path, which PyInstaller does for each import that it meets.
QUICK_PATHS = """import os
if "PYINSTALLER_CONFIG_DIR" in os.environ:
    os.path.realpath = lambda path, strict=False: os.path.abspath(path)
"""


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


def write_script(path: Path, variables: dict[str, str], *command: str | Path) -> None:
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), *map(str, command)]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)


def install_python(home: Path) -> None:
    channel = ["--override-channels", "--channel=conda-forge"]
    create = ["micromamba", "create", "--yes", "--quiet", "--platform=win-64", *channel]
    run(*create, f"--prefix={home}", f"python={VERSION}")


def install_packages(site: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["boinc"], *BY_HAND]
    # The same versions as the server has, so that both play an environment alike.
    here = {
        each.name: each.version.partition("+")[0] for each in importlib.metadata.distributions()
    }
    (pins := site.parent / "pins.txt").write_text("".join(f"{n}=={v}\n" for n, v in here.items()))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade"]
    pip += ["--platform=win_amd64", "--only-binary=:all:", f"--target={site}", f"-c{pins}"]
    run(*pip, "--no-deps", "torch")
    run(*pip, "--no-warn-conflicts", *(each for each in wanted if not each.startswith("torch")))
    (site / "sitecustomize.py").write_text(QUICK_PATHS)
    (site / "kinlore.pth").write_text(str(PureWindowsPath("Z:", ROOT / "src")))
    (metadata := site / f"kinlore-{project['version']}.dist-info").mkdir(exist_ok=True)
    fields = f"Metadata-Version: 2.1\nName: kinlore\nVersion: {project['version']}\n"
    (metadata / "METADATA").write_text(fields)


def make_prefix(folder: Path, home: Path) -> None:
    variables = WINE | {"WINEPREFIX": str(folder / "prefix")}
    write_script(folder / "wine", variables, "wine")
    write_script(folder / "wineserver", variables, "wineserver")
    path = ";".join(str(PureWindowsPath("Z:", each)) for each in (home, home / "Library/bin"))
    write_script(folder / "python", variables | {"WINEPATH": path}, "wine", home / "python.exe")
    run(folder / "wine", "wineboot", "--init")
    run(folder / "wineserver", "--wait")
    system = folder / "prefix/drive_c/windows/system32"
    (system / "ucrtbase.dll").unlink()
    shutil.copyfile(home / "ucrtbase.dll", system / "ucrtbase.dll")
    # Wine 8 lacks this library, from which every extension in Rust takes its random numbers.
    if not (library := system / "bcryptprimitives.dll").exists():
        exports, empty = folder / "random.def", folder / "empty.o"
        exports.write_text(
            f"LIBRARY {library.name}\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n"
        )
        run("x86_64-w64-mingw32-as", "-o", empty, "/dev/null")
        run("x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", library, empty, exports)


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    install_python(home := folder / "python-home")
    install_packages(home / "Lib/site-packages")
    make_prefix(folder, home)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
