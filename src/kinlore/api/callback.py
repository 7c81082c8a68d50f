"""Call the user's function after each generation, on any engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kinlore.coordinator.dispatch import admin
from kinlore.coordinator.reports.status import Status, read_status
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace

Callback = Callable[[Status], object]


@contextmanager
def calling_back(workspace: Workspace, callback: Callback | None) -> Iterator[None]:
    """If the callback raises an error, the study is paused in good order, and then it is raised."""
    errors: list[BaseException] = []

    def call(study_id: int) -> None:
        if callback is None or errors:
            return
        with workspace.database.reading() as connection:
            status = read_status(Study.by_id(workspace, connection, study_id))
        try:
            answer = callback(status)
            if answer is None or answer:
                return
        except BaseException as error:
            errors.append(error)
        with workspace.database.writing() as connection:
            study = Study.by_id(workspace, connection, study_id)
            if study.row.state == "running":
                admin.pause(study)

    workspace.on_generation = call
    yield
    if errors:
        raise errors[0]
