"""When to scout, and with how many steps."""

import math

from kinlore.base.seeds import derive_seed
from kinlore.coordinator import agent_store, budget, corpus_store
from kinlore.coordinator.study import Study
from kinlore.corpus.survey import Baseline
from kinlore.units.conf import ScoutTask

_FEWEST_SCOUTS = 4
_INSTALMENTS = 3
_AGENTS_MANAGE_ALONE = 0.5


def scout_name(place: int) -> str:
    return f"scout-{place}"


def plan_survey(study: Study) -> None:
    steps = budget.survey_steps(study.settings, study.facts.episode_limit)
    study.add_unit(ScoutTask(seed=derive_seed(study.settings.seed, "survey")), target=steps)


def plan_scouts(study: Study) -> bool:
    """Add a round of scouts if the study needs one."""
    if not study.has_corpus:
        return False
    settings, row, corpus = study.settings, study.row, study.settings.corpus
    scouts = max(settings.population.size, _FEWEST_SCOUTS if corpus.share else 1)
    if settings.only_scouts:
        steps = max(1, budget.generation_steps(settings, row.env_steps, row.generation))
        for place, share in enumerate(budget.divide(steps, scouts)):
            _add_scout(study, place, share, wanted=None)
        return True
    allowance_left = budget.scouting_allowance(settings) - row.scout_steps
    left = min(allowance_left, settings.env_steps - row.env_steps)
    if left <= 0 or not _is_needed(study):
        return False
    if corpus.share:
        # A small allowance split many ways would leave every scout short of a success.
        scouts = min(scouts, math.ceil(left / corpus.steps_per_seed))
    wishes = [wish for wish in enumerate(_seeds_wanted(study, scouts)) if wish[1] > 0]
    for (place, wanted), share in zip(wishes, budget.divide(left, len(wishes)), strict=True):
        _add_scout(study, place, min(share, wanted * corpus.steps_per_seed), wanted)
    return bool(wishes)


def learners_baseline(study: Study) -> Baseline:
    """Where scouts could not beat random play's best, agents report that best as a success."""
    baseline = study.baseline
    return baseline if baseline.easy or corpus_store.solved_seeds(study) else baseline.settled()


def _is_needed(study: Study) -> bool:
    if study.baseline.easy or study.row.scouting_exhausted:
        return False
    manages = agent_store.own_success_rate(study) >= _AGENTS_MANAGE_ALONE
    return not (manages and learners_baseline(study) == study.baseline)


def seeds_to_solve(study: Study) -> int:
    """The goal rises over the first generations, since agents often need only part of it."""
    instalments = min(_INSTALMENTS, study.settings.population.generations)
    due = min(study.open_generation, instalments)
    return math.ceil(study.settings.corpus.solved_seeds * due / instalments)


def _seeds_wanted(study: Study, scouts: int) -> list[int]:
    goal = seeds_to_solve(study)
    if study.settings.corpus.share:
        return budget.divide(goal - corpus_store.solved_seeds(study), scouts)
    solved = [corpus_store.solved_seeds(study, [scout_name(place)]) for place in range(scouts)]
    return [goal - count for count in solved]


def _add_scout(study: Study, place: int, steps: int, wanted: int | None) -> None:
    if steps:
        seed = derive_seed(study.settings.seed, "scout", study.row.round, place)
        task = ScoutTask(seed=seed, baseline=study.baseline, wanted=wanted)
        study.add_unit(task, target=steps, finder=scout_name(place))
