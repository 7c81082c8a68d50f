"""A study of supervised models: one round of `fit` units, on one set of data."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from kinlore.base.errors import InputError
from kinlore.config.environment import EnvFacts, Leaf, Source
from kinlore.config.settings import Learner, Settings
from kinlore.coordinator import endings, steering
from kinlore.coordinator.schema import studies, units
from kinlore.coordinator.study import FIT_PHASE, Study
from kinlore.coordinator.workspace import Workspace
from kinlore.units.conf import FitTask

# It has no environment, and a study's row has to say so.
_NO_SPACES = EnvFacts(
    parts=(), action=Leaf(space="Box", shape=(), dtype="float32", low=(), high=())
)


def enrol_fits(
    workspace: Workspace, connection: Connection, name: str, data: bytes, rows: int,
    tasks: Sequence[FitTask], device: str, versions: dict[str, str],
) -> int:  # fmt: skip
    """`tasks` come longest first. Those that were done before, unchanged, are not done again."""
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
    if not (study.shelf.path / tasks[0].data).exists():
        study.shelf.put(data)
    endings.end_all(workspace, connection, units.c.study_id == study_id)
    earlier, kept = study.round_units(), 0
    # A script that was cut short draws new first weights when it is run again, yet is the same.
    was_cut = any(unit.state != "done" for unit in earlier)
    ignored = {"memory", *(["first_weights"] if was_cut else [])}
    known = {FitTask(**unit.task).model_dump_json(exclude=ignored): unit for unit in earlier}
    study.update(round=study.row.round + 1, settings=settings.plain())
    for task in tasks:
        if unit := known.get(task.model_dump_json(exclude=ignored)):
            state = "done" if unit.state == "done" else "waiting"
            again = {"round": study.row.round, "state": state, "copy_at": 0, "shunned": None}
            connection.execute(units.update().filter_by(id=unit.id).values(again))
            kept += unit.target_env_steps * (state == "done")
        else:
            study.add_unit(task, target=rows * task.epochs, finder=task.name)
    connection.execute(
        units.delete().filter_by(study_id=study_id).where(units.c.round < study.row.round)
    )
    study.update(env_steps=kept)
    steering.restart(study, "running")
    return study_id
