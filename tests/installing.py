"""kinlore as a user installs it: built, and away from the checkout."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from support import ROOT


def run(*words):
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def git_url(source):
    author = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", "-C", source, *command)
    return f"git+{source.as_uri()}"


def install(package):
    """Into `env` in the current folder."""
    source = Path.cwd() / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create("env")
    python = Path.cwd() / "env/bin/python"
    # The dependencies are borrowed, so that the test downloads nothing.
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package(source),
    )
    shutil.rmtree(source)
    assert run(python, "-c", "import kinlore; print(kinlore.__file__)").startswith(str(packages))
