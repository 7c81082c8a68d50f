"""Check a trusted slot's result before any row names it."""

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import LEARNED_SECTIONS, Array, unpack
from kinlore.coordinator.store.blobs import BlobStore
from kinlore.units.conf import (
    DISCOVERIES_FILE,
    FRONTIER_FILE,
    MODEL_FILE,
    AgentSpec,
    EvaluateTask,
    FitTask,
    LearnTask,
    Manifest,
    ScoutTask,
    UnitConf,
    VerifyTask,
    checkpoint_file,
)


def check_result(
    conf: UnitConf, manifest: Manifest, files: dict[str, bytes], blobs: BlobStore
) -> None:
    """Raise WorkError unless the unit reached its target and its files are sound."""
    if not is_complete(conf, manifest):
        raise WorkError(f"The {conf.task.kind} unit ended without reaching its target.")
    contents = {name: _read(data) for name, data in files.items()}
    for spec in conf.task.agents if isinstance(conf.task, LearnTask) else ():
        _check_weights(spec, contents[checkpoint_file(spec.name)], blobs)


def is_complete(conf: UnitConf, manifest: Manifest) -> bool:
    task, steps = conf.task, conf.steps
    match task:
        case LearnTask():
            names = [spec.name for spec in task.agents]
            complete = manifest.env_steps == steps and list(manifest.metrics) == names
            complete &= all(checkpoint_file(name) in manifest.files for name in names)
        case ScoutTask():
            ended_early = (
                manifest.exhausted or manifest.replay_problem or manifest.solved == task.wanted
            )
            complete = manifest.env_steps <= steps if ended_early else manifest.env_steps == steps
            complete &= (manifest.left_off is not None) == (FRONTIER_FILE in manifest.files)
        case VerifyTask():
            complete = DISCOVERIES_FILE in manifest.files
            complete &= bool(task.reports) == (FRONTIER_FILE in manifest.files)
        case FitTask():
            complete = manifest.env_steps == steps and MODEL_FILE in manifest.files
        case EvaluateTask():
            played = [manifest.episodes, *manifest.rivals.values()]
            complete = all(len(each.get("return", ())) == task.episodes for each in played)
            complete &= manifest.rivals.keys() == task.rivals.keys()
    return complete


def _read(data: bytes) -> dict[str, Array]:
    try:
        return unpack(data)[0]
    except ValueError as error:
        raise WorkError(f"A unit's output was refused: {error}.", "corrupt_file") from None


def _check_weights(spec: AgentSpec, arrays: dict[str, Array], blobs: BlobStore) -> None:
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise WorkError(f"The weights of {spec.name} hold NaN or infinity.", "diverged")
    if spec.parent and _shapes(arrays) != _shapes(_read(blobs.get(spec.parent))):
        raise WorkError(
            f"The weights of {spec.name} do not have their parent's shapes.", "corrupt_file"
        )


def _shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: a.shape for name, a in arrays.items() if name.startswith(LEARNED_SECTIONS)}
