"""The local engine: one worker in this process, calling the coordinator directly."""

import time
from collections.abc import Callable, Mapping, Sequence

from kinlore.base.platform import resources
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.host_store import LOCAL, LOCAL_MODELS, Caller, sign_off
from kinlore.coordinator.store.maintenance import drop_unused_uploads
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines.signals import deferred_signals
from kinlore.units.protocol import Gpu, Profile
from kinlore.worker import gpus
from kinlore.worker.host_info import describe_system, package_versions, try_pytorch
from kinlore.worker.supervisor import Worker
from kinlore.worker.workdirs import StudyFolders

REPORT_SECONDS = 0.5
_SWEEP_SECONDS = 600.0


def run_locally(
    workspace: Workspace, studies: Sequence[int], slots: int, report: Callable[[], None]
) -> None:
    """Run the studies until none is running. The caller must hold them."""
    _run(workspace, Caller(LOCAL, studies=tuple(studies)), report, slots)


def run_models_locally(
    workspace: Workspace, study: int, slots: int, cards: Sequence[Gpu], models: Mapping[str, bytes],
    report: Callable[[], None],
) -> None:  # fmt: skip
    """Models differ in size, so only as many run at once as fit the memory."""
    _run(workspace, Caller(LOCAL_MODELS, studies=(study,)), report, slots, cards, models)


def run_for_server(
    workspace: Workspace, learning_slots: int, slots: int, report: Callable[[], None]
) -> None:
    """Keep the served studies' time, and do their trusted work, until a signal comes."""
    swept_at = time.monotonic()

    def tick() -> None:
        nonlocal swept_at
        deadlines.tick(workspace)
        if time.monotonic() - swept_at > _SWEEP_SECONDS:
            swept_at = time.monotonic()
            drop_unused_uploads(workspace)
        report()

    usable = [gpu for gpu in gpus.list_gpus() if not try_pytorch(gpu).problem]
    _run(workspace, Caller("server", learning_slots=learning_slots), tick, slots, usable)


def _run(
    workspace: Workspace, caller: Caller, report: Callable[[], None], slots: int,
    cards: Sequence[Gpu] | None = None, models: Mapping[str, bytes] | None = None,
) -> None:  # fmt: skip
    """A host that lists its `cards` states its memory too, and gets only the units that fit."""
    profile = Profile(
        name=caller.identity, system=describe_system(), slots=slots, packages=package_versions()
    )
    if cards is not None:
        profile = profile.model_copy(update={"memory": resources.memory()[0], "gpus": tuple(cards)})
    with deferred_signals() as signals:
        coordinator = WorkspaceCoordinator(workspace, caller)
        worker = Worker(coordinator, profile, StudyFolders(workspace.units), models=models)
        next_report = 0.0
        try:
            while not signals:
                worker.work()
                if caller.studies is not None and not worker.busy:
                    break
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + REPORT_SECONDS
                    report()
        finally:
            worker.stop()
        if worker.is_registered:
            with workspace.database.writing(durably=False) as connection:
                sign_off(connection, caller)
        report()
