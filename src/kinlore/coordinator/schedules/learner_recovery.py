"""Recovery for a served study: what is lost is dropped, and learners go on from what is sound."""

from kinlore.coordinator.schedules import handover, learners, merging, ranking
from kinlore.coordinator.schedules.recovery import OPEN, Recovery
from kinlore.coordinator.store import agent_store, learner_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import agents
from kinlore.coordinator.store.unit_store import Unit

_SCORING_PHASES = (*learners.RANKING_PHASES, "confirm", "score")


class LearnerRecovery(Recovery):
    def _replace_best(self) -> None:
        study, best = self._study, agent_store.best(self._study)
        if best is None or not self._is_lost(best.checkpoint):
            return
        waiting = self._sound_unranked() if study.row.state != "done" else []
        if not (sound := self._closed_agents() or waiting):
            raise self._give_up(best.checkpoint, "no other agent's checkpoint is sound")
        is_ranked = sound[0].generation <= study.row.generation
        then = (
            f"{sound[0].name} is the best now" if is_ranked else "the next ranking does without it"
        )
        self._tell(best.checkpoint, f"It held {best.name}, the best agent, so {then}.")
        study.update(best_agent_id=sound[0].id if is_ranked else None)
        if study.row.state == "done" and study.row.phase == "score":
            study.update(state="running")

    def _mend_work(self) -> None:
        study = self._study
        for unit in study.round_units():
            self._mend_any(unit)
        for agent in agent_store.unranked(study):
            if agent.checkpoint:
                self._mend_agent(agent)
        if self._notices and study.row.phase in _SCORING_PHASES:
            self._rank_again()
        for learner in learner_store.of(study):
            for column in ("agent_id", "follows"):
                own = getattr(learner, column)
                then = "Its learner goes on from another agent."
                if own and self._is_lost(agent_store.by_id(study, own).checkpoint, then):
                    learner_store.update(study, learner.place, **{column: None})
        if not study.settings.only_scouts:
            self._mend_starts()

    def _mend_any(self, unit: Unit) -> None:
        if unit.kind in ("scout", "verify"):
            self._mend(unit)
        elif unit.state in (*OPEN, "done"):
            files = unit.manifest["files"].values() if unit.manifest else unit.inputs
            if [blob for blob in files if self._is_lost(blob, "The study goes on without it.")]:
                self._drop([unit])

    def _mend_agent(self, agent: AgentRow) -> None:
        study, parts = self._study, merging.changes_of([agent]) if agent.slices else []
        if merging.is_merged(agent):
            self._is_lost(agent.checkpoint, "It is made again.")
        elif self._is_lost(agent.checkpoint, f"The study goes on without {agent.name}."):
            row, steps = study.row, learners.steps_of(agent)
            study.update(env_steps=row.env_steps - steps, late_steps=row.late_steps + steps)
            learner_store.forget(study, agent_store.by_id(study, agent.id))
        elif any(self._is_lost(b, f"{agent.name} is not merged.") for pair in parts for b in pair):
            agent_store.update(study, agent.name, slices=[])

    def _rank_again(self) -> None:
        study = self._study
        self._drop([unit for unit in study.round_units() if unit.kind in ("evaluate", "merge")])
        handover.cancel_ranking(study)
        if study.row.phase not in learners.RANKING_PHASES:
            study.update(phase="score")
        elif agent_store.of_generation(study, study.open_generation):
            ranking.plan_evaluations(study)
            study.update(phase="screen")
        else:  # The next group takes the place of this one.
            for agent in agent_store.unranked(study):
                name, generation = f"g{study.open_generation}-a{agent.place}", study.open_generation
                own = agents.update().filter_by(id=agent.id)
                self._execute(own.values(name=name, generation=generation))
            study.update(phase="learn")

    def _sound_unranked(self) -> list[AgentRow]:
        trained = [a for a in agent_store.unranked(self._study) if not merging.is_merged(a)]
        return [agent for agent in trained if not self._is_lost(agent.checkpoint)]

    def _mend_starts(self) -> None:
        """A learner with no agent of its own needs one that has played episodes."""
        study = self._study
        start = agent_store.by_id(study, study.row.common_start_id)
        living = agent_store.of_generation(study, study.row.generation)
        played = [a.checkpoint for a in (start, *living) if not merging.is_merged(a)]
        lost = played if all(map(self._is_lost, played)) else [start.checkpoint]
        if not self._is_lost(lost[0], "Learners go on from another agent."):
            return
        sound = [*self._closed_agents(), *self._sound_unranked()]
        if stand_in := next((agent for agent in sound if not merging.is_merged(agent)), None):
            study.update(common_start_id=stand_in.id)
        elif study.row.generation:
            raise self._give_up(lost[0], "no other agent's checkpoint is sound")
        else:
            learner_store.clear(study)
            self._redo_founder()
