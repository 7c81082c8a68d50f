"""Go on without a study's lost or damaged blobs: restore, redo or drop what depends on each.

A unit's task never changes, so a unit whose input is lost gives way to a new one.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import Row, func, select

from kinlore.base.errors import WorkError
from kinlore.base.files import study_path
from kinlore.coordinator.schedules import next_generation, ranking
from kinlore.coordinator.schedules.merging import MERGED
from kinlore.coordinator.store import agent_store, frontier_store
from kinlore.coordinator.store.schema import agents, attempts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.trust import invalidation
from kinlore.population.pbt.selection import fitness
from kinlore.units.kinds import read_task
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.learn import AgentSpec, LearnTask
from kinlore.units.kinds.scout import ScoutTask
from kinlore.units.protocol import INPUT_LOST

Unit = Row[Any]

_OPEN = ("waiting", "running", "failed")
_RANKING_PHASES = ("screen", "evaluate", "rescore")
_MOST_NOTICES = 10


class _Parent(NamedTuple):
    id: int
    name: str
    checkpoint: str
    steps_lived: int


def recover(study: Study) -> bool:
    """Return whether a lost file was dealt with. If nothing can replace it, the study fails."""
    if (state := study.row.state) == "cancelled":
        return False
    recovery = _Recovery(study)
    try:
        with study.connection.begin_nested():
            recovery.run()
    except WorkError as error:  # Nothing has changed, so it goes on once the file is back.
        if state == "done":
            study.notify("lost agents", str(error))
        else:
            study.update(state="failed", error=str(error))
        return False
    for text in list(recovery.notices.values())[:_MOST_NOTICES]:
        study.notify(text, text)
    return bool(recovery.notices)


class _Recovery:
    def __init__(self, study: Study) -> None:
        self._study, self._execute = study, study.connection.execute
        self._faults: dict[str, str | None] = {}
        self.notices: dict[str, str] = {}

    def run(self) -> None:
        study = self._study
        self._replace_best()
        if study.row.state == "done":
            return
        for blob in frontier_store.all_blobs(study):
            if self._is_lost(blob, "Its seed is searched afresh."):
                frontier_store.drop(study, blob)
        if study.row.phase in _RANKING_PHASES and self._has_lost_contender():
            self._reopen_learning()
        if self._needs_lost_founder():
            self._redo_founder()
        if study.row.phase == "learn":
            self._mend_learning()
        for unit in study.round_units():
            if unit.kind != "learn" or study.row.phase != "learn":
                self._mend(unit)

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
        self.notices.setdefault(blob, text)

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

    def _replace_best(self) -> None:
        study, best = self._study, agent_store.best(self._study)
        if best is None or not self._is_lost(best.checkpoint):
            return
        held = f"It held {best.name}, the best agent"
        if sound := self._closed_agents():
            self._tell(best.checkpoint, f"{held}, so {sound[0].name} is the best now.")
            study.update(best_agent_id=sound[0].id)
        elif study.row.phase in _RANKING_PHASES:
            self._tell(best.checkpoint, f"{held}, so the open generation is ranked without it.")
            study.update(best_agent_id=None)
        elif study.row.phase != "learn":  # There, an agent that has learned may still stand in.
            raise self._give_up(best.checkpoint, "no other agent's checkpoint is sound")
        if study.row.phase in _RANKING_PHASES:
            self._reopen_learning()
        elif study.row.phase == "confirm":
            self._drop(study.round_units())
        elif study.row.phase == "score":
            self._drop(study.round_units())
            ranking.plan_final_score(study)
            study.update(state="running" if study.row.state == "done" else study.row.state)

    def _needs_lost_founder(self) -> bool:
        study = self._study
        if study.row.generation or study.row.phase not in ("learn", *_RANKING_PHASES):
            return False
        blob = agent_store.find(study, agent_store.FOUNDER).checkpoint
        is_parent = not all(self._has_result(slices[-1]) for slices in self._slices_by_group())
        is_rival = study.row.start is not None
        return (is_parent or is_rival) and self._is_lost(blob, "The first generation begins again.")

    def _redo_founder(self) -> None:
        study = self._study
        self._reopen_learning()
        self._drop(study.round_units())
        self._execute(agents.delete().filter_by(study_id=study.id))
        study.update(round=study.row.round + 1, phase="new", round_closes_at=None)
        next_generation.plan_founder(study)
        study.update(phase="survey")

    def _has_lost_contender(self) -> bool:
        living = agent_store.of_generation(self._study, self._study.open_generation)
        lost = [a for a in living if self._is_lost(a.checkpoint, f"{a.name} is made again.")]
        return bool(lost)

    def _reopen_learning(self) -> None:
        """Go back to the generation's `learn` round, whose sound results are taken again."""
        study = self._study
        own = units.c.study_id == study.id
        learning = select(func.max(units.c.round)).where(own, units.c.kind == "learn")
        round_ = self._execute(learning).scalar_one()
        self._drop(self._execute(select(units).where(own, units.c.round > round_)).all())
        merged = f"g{study.open_generation}{MERGED}"
        self._execute(agents.delete().filter_by(study_id=study.id, name=merged))
        study.update(round=round_, phase="learn")
        study.update(round_units=len(self._slices_by_group()), round_closes_at=None)

    def _slices_by_group(self) -> list[list[Unit]]:
        """Return each group's first unit, whatever its state, and the later ones that count."""
        groups: dict[str, list[Unit]] = {}
        for unit in self._study.round_units():
            if unit.kind == "learn" and not unit.slice:
                groups[unit.task["agents"][0]["name"]] = [unit]
            elif unit.kind == "learn" and unit.state in (*_OPEN, "done"):
                groups[unit.task["agents"][0]["name"]].append(unit)
        return list(groups.values())

    def _mend_learning(self) -> None:
        study = self._study
        invalidation.drop_barred(study, [u for u in study.round_units() if u.state == "done"])
        for *earlier, unit in self._slices_by_group():
            while unit.slice and self._lacks_parent(unit) and not self._has_result(unit):
                self._drop([unit])
                unit = earlier.pop()
            keeps_parent = unit.state in ("missed", "stopped") and not self._lacks_parent(unit)
            if not (keeps_parent or self._has_result(unit)):
                self._redo_learning(unit)

    def _lacks_parent(self, unit: Unit) -> bool:
        return any(self._is_lost(spec["parent"]) for spec in unit.task["agents"])

    def _has_result(self, unit: Unit) -> bool:
        if unit.state != "done":
            return False
        names, files = [spec["name"] for spec in unit.task["agents"]], unit.manifest["files"]
        lost = [n for n in names if self._is_lost(files[checkpoint_file(n)], f"{n} learns again.")]
        return not lost

    def _redo_learning(self, unit: Unit) -> None:
        task = LearnTask(**unit.task)
        specs = tuple(map(self._with_sound_inputs, task.agents))
        if specs == task.agents:
            self._queue_again(unit)
            return
        self._drop([unit])
        self._study.add_unit(
            task.model_copy(update={"agents": specs}),
            start=sum(spec.start_env_steps for spec in specs),
            target=sum(spec.target_env_steps for spec in specs),
            slice_=unit.slice,
        )
        if not all(spec.parent for spec in specs):  # Untrusted results are checked against it.
            newest = self._study.round_units()[-1]
            self._execute(units.update().filter_by(id=newest.id).values(shared=False))

    def _with_sound_inputs(self, spec: AgentSpec) -> AgentSpec:
        study, agent = self._study, agent_store.find(self._study, spec.name)
        steps, parents = spec.target_env_steps - spec.start_env_steps, list(agent.parents)
        changes: dict[str, Any] = {}
        if spec.corpus and self._is_lost(spec.corpus, "It has been made again from the corpus."):
            unsliced = study.row.round_steps // study.settings.population.size
            choose = next_generation.corpus_chooser(study, unsliced or steps)
            changes["corpus"] = choose(agent_store.by_id(study, parents[0]), agent.place)
            self._faults[spec.corpus] = study.blobs.fault(spec.corpus)
        if self._is_lost(spec.weights, "Agents that were to start from it go on from their own."):
            changes["weights"], parents = None, parents[:1]
        weights = changes.get("weights", spec.weights)
        lost = spec.parent or spec.weights
        if lost and self._is_lost(lost):
            if not self._sound_parents:
                raise self._give_up(lost, "no other agent's checkpoint is sound")
            other = self._sound_parents[0]
            self._tell(lost, f"{spec.name} goes on from {other.name} instead.")
            changes |= {"parent": other.checkpoint, "start_env_steps": other.steps_lived}
            changes["target_env_steps"] = other.steps_lived + steps
            if other.name.endswith(MERGED):  # It has weights, but no episodes to go on with.
                changes |= {"parent": None, "weights": other.checkpoint}
                weights = None
            parents = list(dict.fromkeys([other.id, *(parents[-1:] if weights else [])]))
        lived = changes.get("target_env_steps", spec.target_env_steps)
        agent_store.update(study, spec.name, parents=parents, steps_lived=lived)
        return spec.model_copy(update=changes)

    @cached_property
    def _sound_parents(self) -> list[_Parent]:
        """A merged agent comes last of the ranked, and a sibling that has learned after those."""
        ranked = sorted(self._closed_agents(), key=lambda agent: agent.name.endswith(MERGED))
        found = [_Parent(a.id, a.name, a.checkpoint, a.steps_lived) for a in ranked]
        for *_, unit in [] if found else self._slices_by_group():
            if self._has_result(unit):
                spec, *_ = specs = unit.task["agents"]
                sibling = agent_store.find(self._study, spec["name"])
                lived = spec["start_env_steps"] + unit.manifest["env_steps"] // len(specs)
                checkpoint = unit.manifest["files"][checkpoint_file(sibling.name)]
                found.append(_Parent(sibling.id, sibling.name, checkpoint, lived))
        return found

    def _mend(self, unit: Unit) -> None:
        if unit.state not in (*_OPEN, "done"):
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
        if unit.kind not in ("scout", "verify", "edit", "confirm"):
            raise self._give_up(lost_inputs[0], f"a {unit.kind} unit cannot do without it")
        for blob in lost_inputs:
            self._tell(blob, "The study goes on without the findings that it held.")
        self._drop([unit])
        if isinstance(task, ScoutTask):
            afresh = task.model_copy(update={"frontier": None})
            self._study.add_unit(afresh, target=unit.target_env_steps, finder=unit.finder)

    def _queue_again(self, unit: Unit) -> None:
        if unit.state not in _OPEN:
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
            round_closes_at=None,
        )
        blank = {"manifest": None, "done_by": None, "leased": False, "copy_at": 0, "shunned": None}
        self._execute(units.update().filter_by(id=unit.id).values(state=state, **blank))
        ending = {"state": "interrupted", "ended_at": study.workspace.clock(), "deadline": None}
        running = attempts.update().filter_by(unit_id=unit.id, state="running")
        self._execute(running.values(**ending, **INPUT_LOST.plain()))
