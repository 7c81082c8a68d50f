"""When to scout, and with how many steps."""

from kinlore.base.seeds import derive_seed
from kinlore.coordinator import agent_store, budget, corpus_store
from kinlore.coordinator.study import Study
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
    settings, row = study.settings, study.row
    if not study.has_corpus:
        return False
    scouts = (
        max(settings.population.size, _FEWEST_SCOUTS)
        if settings.corpus.share
        else settings.population.size
    )
    if settings.only_scouts:
        shares = budget.divide(
            max(1, budget.generation_steps(settings, row.env_steps, row.generation)), scouts
        )
        for place, steps in enumerate(shares):
            _add_scout(study, place, steps, wanted=None)
        return True
    left = min(
        budget.scouting_allowance(settings) - row.scout_steps, settings.env_steps - row.env_steps
    )
    if study.baseline.easy or agent_store.own_success_rate(study) >= _AGENTS_MANAGE_ALONE:
        return False
    if left <= 0 or row.scouting_exhausted:
        if not corpus_store.solved_seeds(study):
            study.update(baseline=study.baseline.settled().plain())
        return False
    if settings.corpus.share:
        # A small allowance split many ways would leave every scout short of a success.
        scouts = min(scouts, -(-left // settings.corpus.steps_per_seed))
    wishes = {
        place: wanted for place, wanted in enumerate(_seeds_wanted(study, scouts)) if wanted > 0
    }
    for (place, wanted), steps in zip(
        wishes.items(), budget.divide(left, len(wishes)), strict=True
    ):
        _add_scout(study, place, min(steps, wanted * settings.corpus.steps_per_seed), wanted)
    return bool(wishes)


def seeds_to_solve(study: Study) -> int:
    """The goal rises over the first generations, since agents often need only part of it."""
    instalments = min(_INSTALMENTS, study.settings.population.generations)
    return -(
        -study.settings.corpus.solved_seeds * min(study.open_generation, instalments) // instalments
    )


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
        study.add_unit(task, target=steps, finders=[scout_name(place)])
