"""A study of supervised models: one round of `fit` units, on one set of data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from kinlore.base.errors import InputError
from kinlore.config.environment import EnvFacts, Leaf, Source
from kinlore.config.settings import Learner, Settings
from kinlore.coordinator.dispatch import admin, transitioner
from kinlore.coordinator.store.schema import studies, units
from kinlore.coordinator.store.study import FIT_PHASE, Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.kinds.fit import FitTask

# It has no environment, and a study's row has to say so.
_NO_SPACES = EnvFacts(
    parts=(), action=Leaf(space="Box", shape=(), dtype="float32", low=(), high=())
)


@dataclass(frozen=True, slots=True)
class Fits:
    data: bytes
    rows: int  # To train on.
    tasks: Sequence[FitTask]  # The longest first.
    same_data: Mapping[str, str]  # By model, the hash of data that it cannot tell from `data`.


def enrol_fits(
    workspace: Workspace, connection: Connection, name: str, fits: Fits, device: str,
    versions: dict[str, str],
) -> tuple[int, list[str]]:  # fmt: skip
    """Tasks that were begun before, unchanged, go on from where they are.

    Return the study, and the models that start over only because their first weights differ.
    """
    data, rows, tasks = fits.data, fits.rows, fits.tasks
    now, steps = workspace.clock(), rows * sum(task.epochs for task in tasks)
    names = ", ".join(task.name for task in tasks)[:10_000]
    settings = Settings(
        env="supervised", env_steps=steps, description=names, learner=Learner(device=device)
    )
    if (study_id := connection.scalar(select(studies.c.id).filter_by(name=name))) is None:
        times = dict.fromkeys(("created_at", "started_at", "active_at"), now)
        added = studies.insert().values(
            name=name, tags=[], state="done", phase=FIT_PHASE, settings=settings.plain(),
            identity={"name": name}, source=Source().plain(), facts=_NO_SPACES.plain(), code={},
            versions=versions, replays=False, **times,
        )  # fmt: skip
        study_id = connection.execute(added).lastrowid
    study = Study.by_id(workspace, connection, study_id)
    if study.row.phase != FIT_PHASE:
        raise InputError(f"The study '{name}' exists, and trains agents. Choose another name.")
    if study.blobs.fault(tasks[0].data):
        study.blobs.put(data)
    transitioner.end_all(workspace, connection, units.c.study_id == study_id)
    earlier = {unit.task["name"]: unit for unit in study.round_units()}
    kept, redrawn = 0, []
    study.update(round=study.row.round + 1, settings=settings.plain())
    for task in tasks:
        unit = earlier.get(task.name)
        changed = _changes(FitTask(**unit.task), task, fits.same_data) if unit else set()
        if changed == {"first_weights"}:
            redrawn.append(task.name)
        if unit and not changed:
            state = "done" if unit.state == "done" else "waiting"
            again = {"round": study.row.round, "state": state, "copy_at": 0, "shunned": None}
            again |= {"task": unit.task | {"data": task.data}, "inputs": task.inputs()}
            connection.execute(units.update().filter_by(id=unit.id).values(again))
            kept += unit.target_env_steps * (state == "done")
        else:
            study.add_unit(task, target=rows * task.epochs, finder=task.name)
    connection.execute(
        units.delete().filter_by(study_id=study_id).where(units.c.round < study.row.round)
    )
    study.update(env_steps=kept)
    admin.restart(study, "running")
    return study_id, redrawn


def _changes(old: FitTask, new: FitTask, same_data: Mapping[str, str]) -> set[str]:
    harmless = {"memory", *(["data"] if old.data == same_data.get(new.name) else [])}
    return {field for field, value in new if value != getattr(old, field)} - harmless
