"""One study's row, inside one transaction."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from sqlalchemy import Connection, Row, bindparam, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.settings import Settings
from kinlore.coordinator.schema import notices, studies, units
from kinlore.coordinator.workspace import Workspace
from kinlore.corpus.survey import Baseline
from kinlore.envs.batch import EnvRecipe
from kinlore.units.conf import Task, UnitConf

# Built once, since building a statement costs more than running it.
_UPDATE = studies.update().where(studies.c.id == bindparam("study_id")).returning(studies)


class Study:
    def __init__(self, workspace: Workspace, connection: Connection, row: Row[Any]) -> None:
        self.workspace, self.connection, self.row = workspace, connection, row
        self.id: int = row.id
        self.name: str = row.name
        self.shelf = workspace.shelf(row.id)

    @classmethod
    def by_id(cls, workspace: Workspace, connection: Connection, study_id: int) -> Self:
        return cls(
            workspace, connection, connection.execute(select(studies).filter_by(id=study_id)).one()
        )

    @classmethod
    def by_name(cls, workspace: Workspace, connection: Connection, name: str | None) -> Self:
        """Without a name, return the study that was started or resumed last."""
        query = select(studies).order_by(studies.c.started_at.desc(), studies.c.id.desc())
        row = connection.execute(query if name is None else query.filter_by(name=name)).first()
        if row is not None:
            return cls(workspace, connection, row)
        if name is None:
            raise InputError(f"{workspace.path} has no study yet. Start one with 'kinlore train'.")
        advice = suggestion(name, study_names(connection))
        raise InputError(f"There is no study {brief(name)} in {workspace.path}.{advice}")

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.row.settings)

    @cached_property
    def facts(self) -> EnvFacts:
        return EnvFacts(**self.row.facts)

    @property
    def recipe(self) -> EnvRecipe:
        return EnvRecipe(self.settings, Source(**self.row.source), self.facts)

    @property
    def baseline(self) -> Baseline:
        return Baseline(**self.row.baseline or {})

    @property
    def has_corpus(self) -> bool:
        return self.settings.corpus.enabled and self.row.replays

    @property
    def open_generation(self) -> int:
        return self.row.generation + 1

    def update(self, **values: Any) -> None:
        self.row = self.connection.execute(_UPDATE, values | {"study_id": self.id}).one()
        for cached in {"settings", "facts"} & set(values):
            self.__dict__.pop(cached, None)

    def count_time(self) -> None:
        now = self.workspace.clock()
        self.update(seconds=self.row.seconds + max(0.0, now - self.row.active_at), active_at=now)

    def notify(self, topic: str, text: str) -> None:
        """Tell the researcher something, once for each topic."""
        notice = insert(notices).values(study_id=self.id, topic=topic, text=text)
        self.connection.execute(notice.on_conflict_do_nothing())

    def add_unit(
        self, task: Task, *, start: int = 0, target: int = 0, finder: str | None = None
    ) -> None:
        self.connection.execute(
            units.insert().values(
                study_id=self.id,
                round=self.row.round,
                generation=self.open_generation,
                kind=task.kind,
                state="waiting",
                start_env_steps=start,
                target_env_steps=target,
                task=task.plain(),
                finder=finder,
            )
        )

    def round_units(self) -> Sequence[Row[Any]]:
        query = select(units).filter_by(study_id=self.id, round=self.row.round).order_by(units.c.id)
        return self.connection.execute(query).all()

    def conf(self, task: Task | dict[str, Any], **fields: int) -> UnitConf:
        recipe = self.recipe
        return UnitConf.model_validate(
            {"study": self.name, "generation": self.open_generation, "task": task}
            | {"settings": recipe.settings, "source": recipe.source, "facts": recipe.facts}
            | {"replays": self.row.replays and self.row.baseline is not None}
            | fields
        )


def study_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(studies.c.name).order_by(studies.c.id)))
