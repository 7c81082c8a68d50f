"""When to scout, and with how many steps: more while nothing is found, fewer as agents catch up."""

import math
from collections.abc import Sequence
from statistics import median

from kinlore.base.seeds import TRAINING, consecutive_seeds, derive_seed
from kinlore.coordinator.schedules import budget, limits
from kinlore.coordinator.store import agent_store, corpus_store, frontier_store
from kinlore.coordinator.store.study import Study
from kinlore.corpus.random_baseline import Baseline
from kinlore.units.kinds.scout import ScoutTask

_FIRST_STEPS = 10_000  # For each scout.
_FEWEST_ROUNDS = 8  # No round takes more than this part of the allowance.
_AGENTS_MANAGE_ALONE = 0.5  # Of the way from random play's return to that of the scouts.
_ENOUGH_OWN_SUCCESS = 0.05
_PATIENCE = 3  # Times the mean cost of a seed.


def scout_name(place: int) -> str:
    return f"scout-{place}"


def is_scout(finder: str) -> bool:
    return finder.startswith("scout-")


def plan_survey(study: Study) -> None:
    steps = budget.survey_steps(study.settings, study.facts.episode_limit)
    study.add_unit(ScoutTask(seed=derive_seed(study.settings.seed, "survey")), target=steps)


def plan_scouts(study: Study) -> bool:
    """Add a round of scouts if the study needs one."""
    if not study.has_corpus:
        return False
    settings, row, places = study.settings, study.row, range(study.settings.population.size)
    teams = [places] if settings.corpus.share else [[place] for place in places]
    if settings.only_scouts:
        steps = max(1, budget.generation_steps(settings, row.env_steps, row.generation))
        steps = limits.fitting_steps(study, steps, "scout", untimed=_FIRST_STEPS)
        for members, share in zip(teams, budget.divide(steps, len(teams)), strict=True):
            _Team(study, members).send(share, wanted=None)
        return True
    if study.baseline.easy or row.scouting_exhausted or not is_worth_imitating(study):
        return False
    allowance_left = budget.scouting_allowance(settings) - row.scout_steps
    left = max(0, min(allowance_left, settings.env_steps - row.env_steps))
    if not left or not limits.has_time_to_scout(study):
        return False
    left = limits.fitting_steps(study, left, "scout", untimed=_FIRST_STEPS)
    shares = zip(teams, budget.divide(left, len(teams)), strict=True)
    return sum(_Team(study, members).send_if_needed(share) for members, share in shares) > 0


def learners_baseline(study: Study) -> Baseline:
    """Where scouts could not beat random play's best, agents report that best as a success."""
    baseline = study.baseline
    return baseline if baseline.easy or corpus_store.solved_seeds(study) else baseline.settled()


def is_worth_imitating(study: Study) -> bool:
    """Where steps involve chance, successes are partly luck, and copying luck teaches gambling.

    That pays only while agents would otherwise hardly see a success.
    """
    return (
        not study.baseline.has_chance or agent_store.own_success_rate(study) < _ENOUGH_OWN_SUCCESS
    )


class _Team:
    """Scouts that share what they find."""

    def __init__(self, study: Study, places: Sequence[int]) -> None:
        self._study, self._places, self._settings = study, places, study.settings
        finders = None if study.settings.corpus.share else [scout_name(places[0])]
        self._returns = corpus_store.scouted_returns(study, finders)
        part = len(places) / study.settings.population.size
        self._spent = study.row.scout_steps * part
        self._allowance = budget.scouting_allowance(study.settings) * part

    def send_if_needed(self, most_steps: int) -> bool:
        seeds = self._seeds_wanted()
        if seeds <= 0 or most_steps <= 0:
            return False
        first = _FIRST_STEPS * len(self._places)
        if self._study.baseline.same_start:  # They meet only between rounds, so those are short.
            steps = first * seeds / self._settings.corpus.solved_seeds
        elif self._returns:
            steps = max(seeds * self._spent / len(self._returns), len(self._places))
        else:
            steps = max(first, self._spent)
        steps = min(steps, max(self._allowance / _FEWEST_ROUNDS, first), most_steps)
        # Equal steps keep the scouts in time; the count only cuts a lucky one short.
        self.send(math.ceil(steps), wanted=math.ceil(2 * seeds / len(self._places)))
        return True

    def send(self, steps: int, wanted: int | None) -> None:
        study, settings, same_start = self._study, self._settings, self._study.baseline.same_start
        frontiers = frontier_store.blobs(study, scout_name(self._places[0]))
        mean_cost = self._spent / (len(self._returns) + len(self._places))
        patience = max(settings.corpus.steps_per_seed, int(_PATIENCE * mean_cost))
        seed = consecutive_seeds(TRAINING, 1, settings.seed, study.row.round, self._places[0])[0]
        shares = budget.divide(steps, len(self._places))
        for index, (place, share) in enumerate(zip(self._places, shares, strict=True)):
            task = ScoutTask(
                seed=derive_seed(settings.seed, "scout", study.row.round, place),
                baseline=study.baseline,
                wanted=wanted,
                frontier=next(iter(frontiers[0 if same_start else index :]), None),
                first_seed=seed if same_start else None,
                steps_per_seed=None if same_start else patience,
            )
            if share:
                study.add_unit(task, target=share, finder=scout_name(place))

    def _seeds_wanted(self) -> float:
        study, goal, solved = self._study, self._settings.corpus.solved_seeds, len(self._returns)
        if study.row.phase != "verify":  # This generation's first round.
            return goal * (1 - self._agents_skill() / _AGENTS_MANAGE_ALONE)
        enough = 1 if study.baseline.same_start or self._spent > self._allowance / 4 else goal / 2
        waits = study.row.generation == 0 and self._spent < self._allowance / 2
        return goal - solved if waits and solved < enough else 0

    def _agents_skill(self) -> float:
        """Return the best agent's return on a scale from random play's, 0, to the scouts', 1."""
        best, floor = agent_store.best(self._study), self._study.baseline.threshold
        if best is None or floor is None or not self._returns:
            return 0.0
        return max(0.0, (best.scores["return"] - floor) / (median(self._returns) - floor))
