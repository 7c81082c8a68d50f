"""Run `fit` units on this computer or on Ray, and read what they gave."""

import contextlib
import sys
from collections import UserDict
from functools import partial
from pathlib import Path

from kinlore.base.errors import InputError, WorkError, brief
from kinlore.base.formatting import number
from kinlore.base.platform import system
from kinlore.coordinator.dispatch.supervised import Fits, enrol_fits
from kinlore.coordinator.reports.model_status import ModelStatus, read_models
from kinlore.coordinator.store.maintenance import drop_unused_blobs
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines.code_archive import pack_code
from kinlore.engines.local import run_models_locally
from kinlore.units.kinds.fit import MODEL_FILE
from kinlore.worker.host_info import gpu_named, package_versions, working_gpus


class PickledModels(UserDict[str, bytes]):
    """What travels to each model's slot. A Dataset that all of them need is held only once."""

    dataset = b""

    def __getitem__(self, name: str) -> bytes:
        return self.data[name] + self.dataset


def run_fits(
    path: Path, name: str, fits: Fits, models: PickledModels, *, device: str, workers: int | None,
    engine: str, address: str | None, quiet: bool,
) -> dict[str, tuple[ModelStatus, bytes]]:  # fmt: skip
    """Return each model's status, and its weights if it has any."""
    with contextlib.ExitStack() as stack:
        if engine == "ray":
            from kinlore.engines.ray_driver import Driver, connected

            stack.enter_context(connected(address))
        try:
            cards = working_gpus(
                [gpu_named(device).index] if engine == "local" and device != "cpu" else []
            )
        except InputError as error:
            raise InputError(f"The device cannot be {device}. {error}") from None
        workspace = stack.enter_context(Workspace(path, create=True))
        stack.enter_context(workspace.holding(name))
        with workspace.database.writing() as connection:
            study_id, redrawn = enrol_fits(
                workspace, connection, name, fits, device, package_versions()
            )
        if redrawn and not quiet:
            _say(
                f"Training {brief(redrawn)} from the start, since the first weights have changed. "
                "To resume a script, call torch.manual_seed before it makes its models."
            )
        report = partial(_announce, workspace, study_id, quiet, set())
        if engine == "ray":
            Driver(
                workspace=workspace, study_ids=[study_id], archive=pack_code((), ()), models=models,
                most_slots=workers, wants_gpus=device != "cpu", warn=_say,
            ).run(report)  # fmt: skip
        else:
            run_models_locally(
                workspace, study_id, workers or system.usable_cores(), cards, models, report
            )
        drop_unused_blobs(workspace, study_id)
        with workspace.database.reading() as connection:
            return _outcomes(Study.by_id(workspace, connection, study_id))


def _outcomes(study: Study) -> dict[str, tuple[ModelStatus, bytes]]:
    if study.row.state in ("paused", "cancelled"):
        raise WorkError(
            f"The study '{study.name}' was {study.row.state}. Running it again goes on."
        )
    found = {}
    for status, unit in zip(read_models(study), study.round_units(), strict=True):
        if status.state == "waiting":
            why = "It needs more memory than this computer, or its GPU, has."
            status = status.model_copy(update={"cause": "out_of_memory", "error": why})
        weights = study.blobs.get(unit.manifest["files"][MODEL_FILE]) if unit.manifest else b""
        found[status.name] = status, weights
    return found


def _announce(workspace: Workspace, study_id: int, quiet: bool, told: set[str]) -> None:
    with workspace.database.reading() as connection:
        models = read_models(Study.by_id(workspace, connection, study_id))
    for model in models:
        if model.name not in told and model.state in ("done", "failed"):
            told.add(model.name)
            place = f"[{len(told)}/{len(models)}] {model.name}"
            if model.error:
                _say(f"{place} failed ({model.cause}). {model.error}")
            elif not quiet:
                _say(f"{place}: loss {number(model.loss)}, in {number(model.seconds)} s")


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not end the work.
        print(line, file=sys.stderr, flush=True)
