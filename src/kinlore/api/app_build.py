"""Describe a frozen app, and carry it between machines as one file."""

import hashlib
import json
import platform
import shutil
import sys
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from kinlore.base.errors import InputError, refuse_newer
from kinlore.base.files import replacing
from kinlore.base.sizes import GB
from kinlore.coordinator.store.app_store import (
    APP_FORMAT,
    CUDA,
    LARGE,
    ROLES,
    SMALL,
    AppFile,
    Build,
)
from kinlore.units.conf import UNIT_FORMAT

_PLATFORMS = {
    ("linux", "x86_64"): "x86_64-pc-linux-gnu",
    ("linux", "aarch64"): "aarch64-unknown-linux-gnu",
    ("win32", "amd64"): "windows_x86_64",
    ("darwin", "x86_64"): "x86_64-apple-darwin",
    ("darwin", "arm64"): "arm64-apple-darwin",
}
_MOST_BYTES, _MOST_DESCRIPTION_BYTES = 16 * GB, 2**16


class Bundle(NamedTuple):
    build: Build
    launcher: Path
    archive: Path
    public_key: str | None = None  # Of the key that signed it.


def this_platform() -> str:
    if name := _PLATFORMS.get((sys.platform, platform.machine().lower())):
        return name
    raise InputError(f"BOINC has no platform for {sys.platform} on {platform.machine()}.")


def describe_file(path: Path) -> AppFile:
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return AppFile(md5=md5, size=path.stat().st_size)


def describe(
    launcher: Path, archive: Path, packages: dict[str, str], modules: Collection[str]
) -> Bundle:
    """A PyTorch with CUDA makes an app for GPUs. Its libraries need this system's glibc."""
    packages, (library, version) = dict(packages), platform.libc_ver()
    cuda = int(packages.pop("cuda", "0").partition(".")[0])
    architectures = packages.pop("architectures", "").split()
    with zipfile.ZipFile(archive) as contents:
        unpacked = sum(entry.file_size for entry in contents.infolist())
    build = Build(
        platform=this_platform(),
        plan_class=CUDA if cuda else LARGE if "torch" in packages else SMALL,
        launcher=describe_file(launcher),
        archive=describe_file(archive),
        unpacked_bytes=unpacked,
        packages=packages,
        modules=tuple(modules),
        glibc=version.split(".")[:2] if library == "glibc" else None,
        cpu_features=("sse4_2",) if "x86_64" in this_platform() else (),  # NumPy's baseline.
        cuda=cuda,
        architectures=architectures,
    )
    return Bundle(build, launcher, archive)


def write_bundle(bundle: Bundle, path: Path) -> None:
    with replacing(path.resolve()) as file, zipfile.ZipFile(file, "w") as packed:
        description = bundle.build.plain() | {"public_key": bundle.public_key}
        packed.writestr("build.json", json.dumps(description, indent=1))
        for role in ROLES:
            packed.write(getattr(bundle, role), role)


def read_bundle(path: Path, scratch: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as packed:
            with packed.open("build.json") as file:
                description = json.loads(file.read(_MOST_DESCRIPTION_BYTES))
            refuse_newer(f"The app {path}", description.get("format"), APP_FORMAT)
            public_key = description.pop("public_key")
            build = Build(**description)
            refuse_newer(f"The app {path}", build.unit_format, UNIT_FORMAT)
            if build.is_outdated:
                raise InputError(
                    f"An earlier kinlore built {path}, so it cannot run this one's units. Upgrade "
                    "kinlore where it was built, and run 'kinlore boinc bundle' again."
                )
            for role in ROLES:
                stated: AppFile = getattr(build, role)
                if packed.getinfo(role).file_size != stated.size or stated.size > _MOST_BYTES:
                    raise ValueError(role)
                with packed.open(role) as source, (scratch / role).open("wb") as target:
                    shutil.copyfileobj(source, target)
                if describe_file(scratch / role).md5 != stated.md5:
                    raise ValueError(role)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is damaged, or 'kinlore boinc bundle' did not write it."
        ) from None
    return Bundle(build, scratch / "launcher", scratch / "archive", public_key and str(public_key))
