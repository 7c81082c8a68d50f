"""Optional parts, and the command that installs each."""

import contextlib
import importlib.util
from collections.abc import Iterable

from kinlore.base.errors import InputError

# Each module, and what pip calls it.
_EXTRAS = {
    "ray": {"ray": "'ray>=2.40'", "grpc": "grpcio"},
    "onnx": {"onnx": "onnx", "onnxscript": "'onnxscript>=0.6'"},
    "minari": {"minari": "'minari>=0.6'", "h5py": "h5py"},
    "video": {"imageio_ffmpeg": "imageio-ffmpeg"},
    "rna": {"RNA": "'ViennaRNA>=2.7'"},
    "boinc": {
        "cryptography": "'cryptography>=47'",
        "defusedxml": "defusedxml",
        "PyInstaller": "'pyinstaller>=6.10'",
    },
}


def has_extra(name: str) -> bool:
    return all(map(importlib.util.find_spec, _EXTRAS[name]))


def require_extra(name: str, purpose: str) -> None:
    if not has_extra(name):
        raise InputError(
            f"{purpose} needs the extra kinlore[{name}]. Install what that adds with:\n"
            f"  python -m pip install {' '.join(_EXTRAS[name].values())}"
        )


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these packages that is installed."""
    import importlib.metadata  # It is slow to load, and few callers of this module need it.

    versions = {}
    for name in filter(None, names):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
