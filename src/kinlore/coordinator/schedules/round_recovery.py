"""Recovery for a study that runs in rounds: what is lost is made again, as it was."""

from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import func, select

from kinlore.coordinator.schedules import next_generation, ranking
from kinlore.coordinator.schedules.merging import MERGED
from kinlore.coordinator.schedules.recovery import Recovery
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.schema import agents, units
from kinlore.coordinator.store.unit_store import Unit
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.learn import AgentSpec, LearnTask

_RANKING_PHASES = ("evaluate", "rescore")


class _Parent(NamedTuple):
    id: int
    name: str
    checkpoint: str
    steps_lived: int


class RoundRecovery(Recovery):
    def _mend_work(self) -> None:
        study = self._study
        if study.row.phase in _RANKING_PHASES and self._has_lost_contender():
            self._reopen_learning()
        if self._needs_lost_founder():
            self._reopen_learning()
            self._redo_founder()
        if study.row.phase == "learn":
            for unit in self._learn_units():
                if not self._has_result(unit):
                    self._redo_learning(unit)
        for unit in study.round_units():
            if unit.kind != "learn" or study.row.phase != "learn":
                self._mend(unit)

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
        is_parent = not all(map(self._has_result, self._learn_units()))
        is_rival = study.row.start is not None
        return (is_parent or is_rival) and self._is_lost(blob, "The first generation begins again.")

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

    def _learn_units(self) -> list[Unit]:
        """Return each group's newest."""
        learning = (unit for unit in self._study.round_units() if unit.kind == "learn")
        return list({unit.task["agents"][0]["name"]: unit for unit in learning}.values())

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
        )

    def _with_sound_inputs(self, spec: AgentSpec) -> AgentSpec:
        study, agent = self._study, agent_store.find(self._study, spec.name)
        steps, parents = spec.target_env_steps - spec.start_env_steps, list(agent.parents)
        changes: dict[str, Any] = {}
        if spec.corpus and self._is_lost(spec.corpus, "It has been made again from the corpus."):
            choose = next_generation.corpus_chooser(study, steps)
            changes["corpus"] = choose(agent_store.by_id(study, parents[0]), agent.place)
            agent_store.update(study, spec.name, corpus=changes["corpus"] or "")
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
        for unit in [] if found else self._learn_units():
            if self._has_result(unit):
                spec, *_ = specs = unit.task["agents"]
                sibling = agent_store.find(self._study, spec["name"])
                lived = spec["start_env_steps"] + unit.manifest["env_steps"] // len(specs)
                checkpoint = unit.manifest["files"][checkpoint_file(sibling.name)]
                found.append(_Parent(sibling.id, sibling.name, checkpoint, lived))
        return found
