"""The studies that `results` is asked for, grouped over seeds."""

from collections.abc import Sequence
from pathlib import Path

from kinlore.base.errors import InputError
from kinlore.coordinator.reports.comparison import Group, compare, without_seed
from kinlore.coordinator.store.study import Study, study_names
from kinlore.coordinator.store.workspace import Workspace


def read_results(path: Path, names: Sequence[str]) -> list[Group]:
    """Each name is a study's or a group's. Without names, take every study."""
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        known = study_names(connection)
        chosen = [
            each
            for name in names
            for each in [k for k in known if name in (k, without_seed(k))] or [name]
        ]
        if not (chosen or known):
            raise InputError(f"{path} has no study yet. Start one with 'kinlore train'.")
        return compare(
            Study.by_name(workspace, connection, n) for n in dict.fromkeys(chosen or known)
        )
