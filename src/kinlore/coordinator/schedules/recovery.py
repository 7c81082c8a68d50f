"""Go on without a study's lost or damaged blobs: restore, redo or drop what depends on each.

A unit's task never changes, so a unit whose input is lost gives way to a new one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from sqlalchemy import select

from kinlore.base.errors import WorkError
from kinlore.base.files import study_path
from kinlore.coordinator.schedules import next_generation
from kinlore.coordinator.schedules.merging import MERGED
from kinlore.coordinator.store import agent_store, frontier_store
from kinlore.coordinator.store.schema import agents, attempts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.unit_store import Unit
from kinlore.population.pbt.selection import fitness
from kinlore.units.kinds import read_task
from kinlore.units.kinds.scout import ScoutTask
from kinlore.units.protocol import INPUT_LOST

OPEN = ("waiting", "running", "failed")
_MOST_NOTICES = 10


class Recovery(ABC):
    def __init__(self, study: Study) -> None:
        self._study, self._execute = study, study.connection.execute
        self._faults: dict[str, str | None] = {}
        self._notices: dict[str, str] = {}

    def recover(self) -> bool:
        """Say whether a lost file was dealt with. If nothing can replace it, the study fails."""
        study = self._study
        if (state := study.row.state) == "cancelled":
            return False
        try:
            with study.connection.begin_nested():
                self._replace_best()
                if study.row.state != "done":
                    self._drop_frontiers()
                    self._mend_work()
        except WorkError as error:  # Nothing has changed, so it goes on once the file is back.
            study.update(state=state if state == "done" else "failed")
            if state == "done":
                study.notify("lost agents", str(error))
            else:
                study.update(error=str(error))
            return False
        for text in list(self._notices.values())[:_MOST_NOTICES]:
            study.notify(text, text)
        return bool(self._notices)

    @abstractmethod
    def _replace_best(self) -> None: ...

    @abstractmethod
    def _mend_work(self) -> None: ...

    def _drop_frontiers(self) -> None:
        for blob in frontier_store.all_blobs(self._study):
            if self._is_lost(blob, "Its seed is searched afresh."):
                frontier_store.drop(self._study, blob)

    def _is_lost(self, blob: str | None, outcome: str | None = None) -> bool:
        """With `outcome`, the researcher is told of the loss, and of that."""
        if blob is None:
            return False
        if blob not in self._faults:
            self._faults[blob] = self._study.blobs.fault(blob)
            if self._faults[blob] and self._restore(blob):
                self._tell(blob, "It has been restored from a unit's folder.")
                self._faults[blob] = None
        if self._faults[blob] and outcome:
            self._tell(blob, outcome)
        return bool(self._faults[blob])

    def _restore(self, blob: str) -> bool:
        folders = study_path(self._study.workspace.units, self._study.name)
        copies = [*folders.glob(f"*/inputs/{blob}"), *folders.glob("last-*/output/*.safetensors")]
        return self._study.blobs.restore(blob, copies)

    def _tell(self, blob: str, outcome: str) -> None:
        # Within the workspace, since a server's pages may show it.
        file = (self._study.blobs.path / blob).relative_to(self._study.workspace.path)
        text = f"The workspace's file {file} was {self._faults[blob]}. {outcome}"
        self._notices.setdefault(blob, text)

    def _give_up(self, blob: str, why: str) -> WorkError:
        return WorkError(
            f"The workspace's file {self._study.blobs.path / blob} is {self._faults[blob]}, and "
            f"{why}. Copy it back from a backup and resume the study, or start another.",
            "corrupt_file",
        )

    def _closed_agents(self) -> list[agent_store.AgentRow]:
        """Return the ranked agents that have a sound checkpoint, the newest and best first."""
        study = self._study
        query = select(agents).filter_by(study_id=study.id).order_by(agents.c.place)
        ranked = self._execute(query.where(agents.c.generation.between(1, study.row.generation)))
        population = study.settings.population
        found: list[agent_store.AgentRow] = []
        for agent in sorted(
            ranked, key=lambda a: (a.generation, fitness(a.ranking, population)), reverse=True
        ):
            is_kept = agent.checkpoint and (study.blobs.path / agent.checkpoint).exists()
            is_living = agent.generation == study.row.generation
            if (is_kept or is_living) and not self._is_lost(agent.checkpoint):
                found.append(agent)
                if not agent.name.endswith(MERGED):  # No later one would be chosen.
                    break
        return found

    def _redo_founder(self) -> None:
        study = self._study
        self._drop(study.round_units())
        self._execute(agents.delete().filter_by(study_id=study.id))
        study.update(round=study.row.round + 1, phase="new")
        next_generation.plan_founder(study)
        study.update(phase="survey")

    def _mend(self, unit: Unit) -> None:
        if unit.state not in (*OPEN, "done"):
            return
        task = read_task(unit.task)
        outputs = unit.manifest["files"] if unit.manifest else {}
        lost = [blob for blob in outputs.values() if self._is_lost(blob, "It is made again.")]
        # A scout's report is of no use without the frontier that it went on from.
        if unit.state == "done" and not lost and unit.kind != "scout":
            return
        lost_inputs = [blob for blob in task.inputs() if self._is_lost(blob)]
        if not lost_inputs:
            if lost:
                self._queue_again(unit)
            return
        if unit.kind not in ("scout", "verify", "edit", "confirm", "audit"):
            raise self._give_up(lost_inputs[0], f"a {unit.kind} unit cannot do without it")
        for blob in lost_inputs:
            self._tell(blob, "The study goes on without the findings that it held.")
        self._drop([unit])
        if isinstance(task, ScoutTask):
            afresh = task.model_copy(update={"frontier": None, "policy": None})
            self._study.add_unit(afresh, target=unit.target_env_steps, finder=unit.finder)

    def _queue_again(self, unit: Unit) -> None:
        if unit.state not in OPEN:
            self._reset(unit, "waiting")

    def _drop(self, dropped: Sequence[Unit]) -> None:
        for unit in dropped:
            self._reset(unit, "missed")

    def _reset(self, unit: Unit, state: str) -> None:
        """Steps whose result is gone return to the budget, and count as late."""
        study, row = self._study, self._study.row
        steps = unit.manifest["env_steps"] if unit.state == "done" else 0
        study.update(
            env_steps=row.env_steps - steps,
            scout_steps=row.scout_steps - steps * (unit.kind == "scout"),
            late_steps=row.late_steps + steps,
        )
        blank = {"manifest": None, "done_by": None, "copy_at": 0, "shunned": None}
        self._execute(units.update().filter_by(id=unit.id).values(state=state, **blank))
        ending = {"state": "interrupted", "ended_at": study.workspace.clock(), "deadline": None}
        running = attempts.update().filter_by(unit_id=unit.id, state="running")
        self._execute(running.values(**ending, **INPUT_LOST.plain()))
