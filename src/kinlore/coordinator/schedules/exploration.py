"""When to scout, and how much: more while nothing is found, less as agents catch up."""

import math
from collections.abc import Collection, Sequence
from statistics import median

from sqlalchemy import select

from kinlore.base.seeds import TRAINING, consecutive_seeds, derive_seed
from kinlore.config.fused import why_not_fused
from kinlore.coordinator.schedules import budget, limits
from kinlore.coordinator.store import agent_store, corpus_store, frontier_store
from kinlore.coordinator.store.schema import generations
from kinlore.coordinator.store.study import Study
from kinlore.corpus.random_baseline import Baseline
from kinlore.units.kinds.scout import ScoutTask

Finders = Collection[str] | None  # Whose discoveries count. None: everyone's.

_FIRST_STEPS = 10_000  # For each scout.
_FEWEST_ROUNDS = 8  # No round takes more than this part of the allowance.
# Between these parts of the way from random play's return to that of the scouts, search dwindles.
# Scouts that follow the policy find just what it lacks, and cheaply, so they go on for longer.
_DWINDLING, _GUIDED_DWINDLING = (0.0, 0.5), (0.6, 0.9)
_ENOUGH_OWN_SUCCESS = 0.05
_PATIENCE = 3  # Times the mean cost of a seed.
_HELPFUL_SEEDS = 8  # Times `corpus.solved_seeds`, for one generation of agents that always fail.
_FIRST_STOCK = 2  # In the same unit. With so many, an agent is a guide that makes search cheap.
_FIRST_SERVED_STOCK = 3  # A served learner hears of no more examples until its unit ends.
_ENOUGH_TO_BEGIN = 100
_FEWEST_GENERATIONS_TO_TRY, _STEPS_TO_TRY = 10, 15_000
_UNLIMITED = 10**9


def scout_name(place: int) -> str:
    return f"scout-{place}"


def is_scout(finder: str) -> bool:
    return finder.startswith("scout-")


def plan_survey(study: Study) -> None:
    steps = budget.survey_steps(study.settings, study.facts.episode_limit)
    study.add_unit(ScoutTask(seed=derive_seed(study.settings.seed, "survey")), target=steps)


def examples_wanted(study: Study, finders: Finders = None) -> int:
    """Return how many more solved seeds would help the newest agent. With 0, search can stop."""
    if not study.has_corpus:
        return 0
    if study.settings.only_scouts:
        return _UNLIMITED
    if study.baseline.easy or study.row.scouting_exhausted or not is_worth_imitating(study):
        return 0
    corpus = study.settings.corpus
    helpful = _HELPFUL_SEEDS * corpus.solved_seeds
    new = corpus_store.newly_scouted(study, finders)
    if _follows_policy(study):  # An agent gains about as much from each doubling.
        stock = corpus_store.solved_seeds(study, finders) - new
        helpful = max(helpful, min(stock, corpus.max_discoveries // 4))
    return max(0, math.ceil(helpful * _shortfall(study, finders)) - new)


def learning_waits(study: Study, finders: Finders = None) -> bool:
    """Say whether there are too few examples for learning to be worth its steps."""
    settings, allowance = study.settings, budget.scouting_allowance(study.settings)
    spent = study.row.scout_steps
    has_failed = _tries_alone(study) and not _succeeds(study)
    if (study.row.generation and not has_failed) or not limits.is_in_scouts_share(study):
        return False
    if spent >= allowance / 2 or not examples_wanted(study, finders):
        return False
    if study.row.asynchronous and limits.has_open_budget(study):  # Its allowance keeps growing.
        has_taken_long = not limits.is_in_scouts_share(study, 1 / 4)
    else:
        has_taken_long = spent > allowance / 4
    is_dear = study.baseline.same_start or has_taken_long
    # A guide makes search far cheaper, so only cheap examples are worth collecting without one.
    is_cheap = (steps_per_example(study) or 0) < _PATIENCE * settings.corpus.steps_per_seed
    stock = _FIRST_SERVED_STOCK if study.row.asynchronous and is_cheap else 1 / 2
    enough = 1 if is_dear else min(settings.corpus.solved_seeds * stock, _ENOUGH_TO_BEGIN)
    return corpus_store.solved_seeds(study, finders) < enough


def steps_per_example(study: Study) -> float | None:
    """Return what a solved seed has cost so far, if there is one."""
    solved = corpus_store.solved_seeds(study)
    return study.row.scout_steps / solved if solved else None


def scout_task(study: Study, number: int, *, frontier: str | None, wanted: int | None) -> ScoutTask:
    """`number` is unique in the study. The scout stops once it has solved `wanted` seeds."""
    settings, baseline, best = study.settings, study.baseline, agent_store.best(study)
    solved = corpus_store.solved_seeds(study)
    mean_cost = study.row.scout_steps / (solved + settings.corpus.scouts)
    patience = max(settings.corpus.steps_per_seed, int(_PATIENCE * mean_cost))
    common_seed = consecutive_seeds(TRAINING, 1, settings.seed, "start", solved)[0]
    return ScoutTask(
        seed=derive_seed(settings.seed, "scout", number),
        baseline=baseline,
        wanted=wanted,
        frontier=frontier,
        first_seed=common_seed if baseline.same_start else None,
        steps_per_seed=None if baseline.same_start else patience,
        policy=best.checkpoint if best and _follows_policy(study) else None,
        reach=corpus_store.scouted_length(study),
    )


def plan_scouts(study: Study) -> bool:
    """Add a round of scouts if the study needs one."""
    if not study.has_corpus:
        return False
    settings, row = study.settings, study.row
    teams = [_Team(study, range(settings.corpus.scouts))]
    if not settings.corpus.share:  # Then each line of agents has a scout of its own.
        teams = [_Team(study, [place]) for place in range(settings.population.size)]
    if settings.only_scouts:
        steps = max(1, budget.generation_steps(settings, row.env_steps, row.generation))
        steps = limits.fitting_steps(study, steps, "scout", untimed=_FIRST_STEPS)
        for team, share in zip(teams, budget.divide(steps, len(teams)), strict=True):
            team.send(share, wanted=None)
        return True
    allowance_left = budget.scouting_allowance(settings) - row.scout_steps
    left = max(0, min(allowance_left, settings.env_steps - row.env_steps))
    if not left or not limits.has_time_to_scout(study) or _finds_its_own_way(study):
        return False
    left = limits.fitting_steps(study, left, "scout", untimed=_FIRST_STEPS)
    shares = zip(teams, budget.divide(left, len(teams)), strict=True)
    return sum(team.send_if_needed(share) for team, share in shares) > 0


def learners_baseline(study: Study) -> Baseline:
    """Where scouts could not beat random play's best, agents report that best as a success."""
    baseline = study.baseline
    return baseline if baseline.easy or corpus_store.solved_seeds(study) else baseline.settled()


def is_worth_imitating(study: Study) -> bool:
    """Where steps involve chance, successes are partly luck, and copying luck teaches gambling.

    That pays only while agents would otherwise hardly see a success.
    """
    return not (study.baseline.has_chance and _succeeds(study))


def _tries_alone(study: Study) -> bool:
    """A lone agent that scouts would keep waiting first tries without them."""
    population = study.settings.population
    has_time = population.size == 1 and population.generations >= _FEWEST_GENERATIONS_TO_TRY
    return has_time and study.facts.trial is not None and not study.row.asynchronous


def _finds_its_own_way(study: Study) -> bool:
    """Such an agent gets scouts only once it sees no successes, or stops improving."""
    if not _tries_alone(study) or corpus_store.solved_seeds(study):
        return False
    row, trial = study.row, min(_STEPS_TO_TRY, study.settings.env_steps / 20)
    if not row.generation or row.env_steps - row.scout_steps < trial:
        return True
    latest = select(generations.c.scalars).filter_by(study_id=study.id)
    last_two = study.connection.scalars(latest.order_by(generations.c.number.desc()).limit(2))
    now, *before = (scalars.get("learn/return", -math.inf) for scalars in last_two)
    improves = not before or now > before[0]
    return improves and _succeeds(study)


def _succeeds(study: Study) -> bool:
    return agent_store.own_success_rate(study) >= _ENOUGH_OWN_SUCCESS


def _follows_policy(study: Study) -> bool:
    """Scouts do without PyTorch. With one start, they get further by their common frontier."""
    return not study.baseline.same_start and not why_not_fused(study.settings.learner, study.facts)


def _shortfall(study: Study, finders: Finders) -> float:
    """Return 1 while agents need all the examples that they can get, and 0 once they need none."""
    begins, ends = _GUIDED_DWINDLING if _follows_policy(study) else _DWINDLING
    return min(max(0.0, (ends - _agents_skill(study, finders)) / (ends - begins)), 1.0)


def _agents_skill(study: Study, finders: Finders) -> float:
    """Return the best agent's return on a scale from random play's, 0, to the scouts', 1."""
    best, floor = agent_store.best(study), study.baseline.threshold
    if best is None or floor is None:
        return 0.0
    returns = corpus_store.scouted_returns(study, finders)
    return max(0.0, (best.scores["return"] - floor) / (median(returns) - floor)) if returns else 0.0


class _Team:
    """A round's scouts that share what they find."""

    def __init__(self, study: Study, places: Sequence[int]) -> None:
        self._study, self._places, self._settings = study, places, study.settings
        self._finders = None if study.settings.corpus.share else [scout_name(places[0])]

    def send_if_needed(self, most_steps: int) -> bool:
        study, settings, scouts = self._study, self._settings, len(self._places)
        solved = corpus_store.solved_seeds(study, self._finders)
        wanted = examples_wanted(study, self._finders)
        # Learners wait for a round, so it takes only a part of what would help them.
        goal, seeds = settings.corpus.solved_seeds, wanted / _HELPFUL_SEEDS
        if study.row.phase == "verify":  # This generation has had a round.
            seeds = goal - solved if learning_waits(study, self._finders) else 0
        if most_steps <= 0 or seeds <= 0:
            return False
        teams = 1 if settings.corpus.share else settings.population.size
        first, spent = _FIRST_STEPS * scouts, study.row.scout_steps / teams
        if study.baseline.same_start:  # They meet only between rounds, so those are short.
            steps = first * seeds / goal
        elif study.row.generation and _follows_policy(study) and solved >= _FIRST_STOCK * goal:
            # Nothing says whether examples or practice are lacking, so each gets as many steps.
            learning = budget.generation_steps(settings, study.row.env_steps, study.row.generation)
            steps, seeds = learning / teams * _shortfall(study, self._finders), wanted / 2
            if study.row.generation % math.ceil(first / max(steps, 1)):  # Small rounds are joined.
                return False
            steps = max(steps, first)
        else:
            steps = max(seeds * spent / solved, scouts) if solved else max(first, spent)
        most_in_a_round = budget.scouting_allowance(settings) / teams / _FEWEST_ROUNDS
        steps = min(steps, max(most_in_a_round, first), most_steps)
        # Equal steps keep the scouts in time; the count only cuts a lucky one short.
        self.send(math.ceil(steps), wanted=math.ceil(2 * seeds / scouts))
        return True

    def send(self, steps: int, wanted: int | None) -> None:
        study, shares = self._study, budget.divide(steps, len(self._places))
        frontiers = frontier_store.blobs(study, scout_name(self._places[0]))
        for index, (place, share) in enumerate(zip(self._places, shares, strict=True)):
            frontier = next(iter(frontiers[0 if study.baseline.same_start else index :]), None)
            if share:
                number = derive_seed(study.row.round, place)
                task = scout_task(study, number, frontier=frontier, wanted=wanted)
                study.add_unit(task, target=share, finder=scout_name(place))
