"""Check a result before any row names it. Of an untrusted one, keep only what is safe."""

import zlib

from kinlore.base.errors import WorkError
from kinlore.base.files import content_hash
from kinlore.base.tensors import unpack
from kinlore.coordinator.store.blobs import BlobStore
from kinlore.units.conf import UnitConf
from kinlore.units.kinds.base import Files, Manifest, require

_PHASES = (
    *("starting", "environment", "acting", "learning"),
    *("searching", "replaying", "saving", "waiting"),
)
_MOST_REPLAY_STEPS = 10**7


def check_trusted(conf: UnitConf, manifest: Manifest, files: Files, blobs: BlobStore) -> None:
    """Raise WorkError unless the unit reached its target and its files are sound."""
    if not _is_complete(conf, manifest):
        raise WorkError(f"The {conf.task.kind} unit ended without reaching its target.")
    try:
        contents = {name: unpack(data)[0] for name, data in files.items()}
    except ValueError as error:
        raise WorkError(f"A unit's output was refused: {error}.", "corrupt_file") from None
    conf.task.check(contents, blobs.get)


def validate(
    conf: UnitConf, manifest: Manifest, files: Files, blobs: BlobStore, seconds: float
) -> tuple[Manifest, Files]:
    """Raise WorkError with the cause `false_result` for what the unit cannot have made."""
    inputs = {blob: blobs.get(blob) for blob in conf.task.inputs()}
    try:
        require(manifest.env_steps >= 0 and _is_complete(conf, manifest), "it misses its target")
        kept, kept_files = conf.task.validated(conf, manifest, files, inputs)
        require(files.keys() == kept_files.keys(), "it has a file that no such unit makes")
    except ValueError as error:
        raise WorkError(f"Its result was refused: {str(error)[:300]}.", "false_result") from None
    except (LookupError, TypeError, OverflowError, zlib.error):
        raise WorkError("Its result was refused: a file is malformed.", "false_result") from None
    # The time is the coordinator's, and only its division is the host's word.
    claimed = {n: s for n in _PHASES if 0 < (s := manifest.phases.get(n, 0)) < 1e12}
    scale = min(1.0, max(seconds, 0) / (sum(claimed.values()) or 1))
    common = {
        "env_steps": manifest.env_steps,
        "replay_steps": min(max(manifest.replay_steps, 0), _MOST_REPLAY_STEPS),
        "seconds": scale * sum(claimed.values()),
        "phases": {name: scale * part for name, part in claimed.items()},
        "files": {name: content_hash(data) for name, data in kept_files.items()},
    }
    return kept.model_copy(update=common), kept_files


def _is_complete(conf: UnitConf, manifest: Manifest) -> bool:
    return manifest.kind == conf.task.kind and conf.task.is_complete(conf, manifest)
