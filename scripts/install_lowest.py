"""Make an environment with the lowest versions that pyproject.toml allows, in the given folder.

It borrows the rest from the environment that runs this: kinlore, the test tools, and what
constraints.txt pins, so that PyTorch is not installed twice.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def lowest_pins() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pinned = {Requirement(line).name for line in (ROOT / "constraints.txt").read_text().split()}
    pins = []
    for wanted in map(Requirement, [*project["dependencies"], *extras["boinc"], *extras["atari"]]):
        bounds = [each.version for each in wanted.specifier if each.operator == ">="]
        if not bounds:
            sys.exit(f"pyproject.toml gives {wanted.name} no lower bound.")
        if wanted.name not in pinned:
            pins.append(f"{wanted.name}=={bounds[0]}")
    return pins


def main(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(os.linesep.join(sys.path[1:]))
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    # An old release with no wheel for this Python would take minutes to build, or fail to.
    sys.exit(
        subprocess.run([*pip, "--no-compile", "--only-binary=:all:", *lowest_pins()]).returncode
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
