"""Score an agent, or a group of seeds, afresh, and the user's baseline on the same episodes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from kinlore.api.agent_file import SavedAgent
from kinlore.api.baselines import UserPolicy
from kinlore.api.standalone_units import standalone_unit
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.base.seeds import EVALUATION, consecutive_seeds
from kinlore.config.keys import flatten
from kinlore.config.resolve import check
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.standalone import as_published
from kinlore.population.statistics import (
    Interval,
    crossed_interval,
    paired_interval,
    score_interval,
    with_zero_success,
)
from kinlore.units.kinds.evaluate import EvaluateTask
from kinlore.worker.standalone import Prober

Document = dict[str, Any]
Episodes = Mapping[str, Sequence[float]]  # Each metric's value in each episode.
_Method = Callable[[str, Sequence[float]], Interval | None]
_CHANGEABLE = (
    *("env_kwargs.", "max_episode_steps", "stall_seconds", "info_keys"),
    *("atari.sticky_actions", "atari.noop_frames"),
)


@dataclass(frozen=True, slots=True)
class Played:
    told: Document
    problem: str  # The same where the environment was made alike.
    agent: Episodes
    baseline: Episodes | None


@dataclass(frozen=True)
class Evaluator:
    """It plays seeds `seed`, `seed + 1`, ...; by default, new ones that follow from the study's."""

    episodes: int = 100
    seed: int | None = None
    deterministic: bool = False
    changes: Mapping[str, Any] = field(default_factory=dict)
    baseline: UserPolicy | None = None
    _baseline_scores: dict[tuple[str, range], Episodes] = field(default_factory=dict)

    def play(self, agents: Sequence[SavedAgent]) -> list[Played]:
        """They share a slot, so they must share an environment."""
        with Prober() as slot:
            return [self._play(slot, saved) for saved in agents]

    def summary(self, played: Sequence[Played]) -> Document:
        """Intervals are over the episodes of one agent, or over several agents' means."""
        found = self._scores([each.agent for each in played], score_interval)
        found["over"] = "seeds" if played[1:] else "episodes"
        found |= {"baseline": None, "difference": None}
        if self.baseline:
            theirs = [each.baseline or {} for each in played]
            pairs = [self._differences(each.agent, each.baseline or {}) for each in played]
            found["baseline"] = {"policy": self.baseline.name}
            found["baseline"] |= self._scores(theirs, score_interval)
            found["difference"] = self._scores(pairs, paired_interval)
        if not played[1:]:
            return played[0].told | found
        shared = {key: played[0].told[key] for key in ("env", "episodes", "deterministic")}
        cut = sum(each.told["episodes_cut"] for each in played)
        own = [self.summary([each]) for each in played]
        return shared | found | {"episodes_cut": cut, "studies": own}

    def _play(self, slot: Prober, saved: SavedAgent) -> Played:
        header, checkpoint, first = saved.header, saved.to_bytes(), self.seed
        if first is None:
            first = consecutive_seeds(EVALUATION, self.episodes, header.settings.seed, "evaluate")[
                0
            ]
        recipe = as_published(header.recipe)
        recipe = _changed(slot, recipe, self.changes) if self.changes else recipe
        problem, seeds = _problem(recipe), range(first, first + self.episodes)
        if self.baseline and (problem, seeds) not in self._baseline_scores:
            measures = self.baseline.score(slot, recipe, seeds)
            self._baseline_scores[problem, seeds] = with_zero_success(measures)
        task = EvaluateTask(
            agent=header.agent,
            checkpoint=content_hash(checkpoint),
            first_seed=first,
            episodes=self.episodes,
            deterministic=self.deterministic,
        )
        with standalone_unit(header.study, recipe, task, checkpoint, slot) as folder:
            result: Any = folder.read_manifest()
        told: Document = {"study": header.study, "agent": header.agent, "env": recipe.settings.env}
        told |= {"episodes": self.episodes, "seed": first, "deterministic": self.deterministic}
        told |= {"episodes_cut": result.episodes_cut}
        agent, baseline = dict(result.episodes), self._baseline_scores.get((problem, seeds))
        if baseline:
            agent, baseline = self._with_success([agent, baseline])
        return Played(told, problem, agent, baseline)

    def _with_success(self, sides: Sequence[Episodes]) -> list[Any]:
        """Many environments mention success only when it happens."""
        never = {"success": [0.0] * self.episodes} if any("success" in s for s in sides) else {}
        return [{**side, **never, **side} for side in sides]

    def _differences(self, ours: Episodes, theirs: Episodes) -> Episodes:
        """A metric that some episode lacks cannot be paired."""
        return {
            name: [a - b for a, b in zip(values, theirs[name], strict=True)]
            for name, values in ours.items()
            if len(values) == len(theirs.get(name, ())) == self.episodes
        }

    def _scores(self, samples: Sequence[Episodes], method: _Method) -> Document:
        samples, scores, intervals = self._with_success(samples), {}, {}
        for name in dict.fromkeys(name for sample in samples for name in sample):
            rows = [sample[name] for sample in samples if name in sample]
            means = list(map(fmean, rows))
            scores[name] = fmean(means)
            intervals[name] = method(name, means if samples[1:] else rows[0])
            # On the same episodes, the spread of the seeds' means hides the luck of that choice.
            if samples[1:] and self.seed is not None and {*map(len, rows)} == {self.episodes}:
                by_episode = method(name, list(map(fmean, zip(*rows, strict=True))))
                intervals[name] = crossed_interval(name, scores[name], intervals[name], by_episode)
        return {
            "mean_return": scores["return"],
            "interval": intervals["return"],
            "success_rate": scores.get("success"),
            "scores": scores,
            "intervals": intervals,
        } | ({} if samples[1:] else {"returns": samples[0]["return"]})


def _problem(recipe: EnvRecipe) -> str:
    named = {"env", "env_kwargs", "wrappers", "atari", "max_episode_steps", "info_keys"}
    made = recipe.settings.model_dump(mode="json", include=named)
    return json.dumps([made, recipe.source.plain()], sort_keys=True)


def _changed(slot: Prober, recipe: EnvRecipe, changes: Mapping[str, Any]) -> EnvRecipe:
    for key in changes:
        if not key.startswith(_CHANGEABLE):
            raise InputError(
                f"An evaluation cannot change {key}. It takes env_kwargs.NAME, "
                f"{', '.join(_CHANGEABLE[1:])}."
            )
    given = flatten(recipe.settings.plain()) | dict(changes)
    facts = slot.probe(check(given), recipe.source).facts
    if not recipe.facts.fits(facts):
        raise InputError(
            "Those env_kwargs change the environment's spaces, so the agent does not fit it."
        )
    if recipe.settings.max_episode_steps == recipe.facts.episode_limit and facts.episode_limit:
        given |= {"max_episode_steps": facts.episode_limit} | dict(changes)
    can_rise = recipe.facts.limit_can_rise or "max_episode_steps" in changes
    update = {"episode_limit": facts.episode_limit, "limit_can_rise": can_rise}
    return EnvRecipe(check(given), recipe.source, recipe.facts.model_copy(update=update))
