"""How a study's steps are divided among its units."""

from kinlore.config.atari import is_atari
from kinlore.config.settings import Settings

_MOST_SURVEY_STEPS = 20_000
_SURVEY_SHARE = 0.03
_SURVEY_STEPS_PER_SECOND = 50  # Of max_seconds.
_EVALUATION_SHARE = 0.25
_FEWEST_EPISODES, _MOST_EPISODES = 8, 128
_FEWEST_ATARI_EPISODES = 2
_FEWEST_TWIN_EPISODES = 16  # They are played side by side, in little more time than one.
_LONE_EVALUATION_SHARE, _FEWEST_LONE_EPISODES = 0.025, 4
_FINAL_FACTOR = 4


def scouting_allowance(settings: Settings) -> int:
    return int(settings.corpus.scout_share * settings.env_steps) if settings.corpus.enabled else 0


def survey_steps(settings: Settings, episode_limit: int | None) -> int:
    one_episode = min(episode_limit or 0, settings.max_episode_steps)
    wanted = max(int(_SURVEY_SHARE * settings.env_steps), one_episode)
    if settings.max_seconds is not None:  # Nothing has been timed yet.
        wanted = min(wanted, max(int(_SURVEY_STEPS_PER_SECOND * settings.max_seconds), one_episode))
    return min(max(wanted, 1), _MOST_SURVEY_STEPS, scouting_allowance(settings))


def generation_steps(settings: Settings, spent: int, closed: int) -> int:
    return (settings.env_steps - spent) // max(1, settings.population.generations - closed)


def agent_steps(settings: Settings, spent: int, closed: int, most: int | None = None) -> int:
    """Return each agent's steps: whole rollouts, except that the last generation takes the rest."""
    learner = settings.learner
    steps = (most or generation_steps(settings, spent, closed)) // settings.population.size
    if closed + 1 < settings.population.generations and steps >= learner.rollout_size:
        return round(steps / learner.rollout_size) * learner.rollout_size
    return max(1, steps // learner.num_envs) * learner.num_envs


def ranking_episodes(settings: Settings, episode_length: float, *, twin: bool) -> int:
    """Return many episodes where they are short, and few where they would outweigh learning."""
    if settings.population.eval_episodes:
        return settings.population.eval_episodes
    steps = settings.env_steps / settings.population.generations / settings.population.size
    share, fewest = _EVALUATION_SHARE, _FEWEST_EPISODES
    if is_alone(settings):
        share, fewest = _LONE_EVALUATION_SHARE, _FEWEST_LONE_EPISODES
    if twin or is_atari(settings):
        fewest = _FEWEST_TWIN_EPISODES if twin else _FEWEST_ATARI_EPISODES
    return min(max(round(share * steps / episode_length), fewest), _MOST_EPISODES)


def final_episodes(settings: Settings, ranking: int) -> int:
    """Return how many give the score that a study ends with."""
    is_chosen = settings.population.eval_episodes or is_atari(settings) or settings.max_seconds
    return _FINAL_FACTOR * (ranking if is_chosen else max(ranking, _FEWEST_EPISODES))


def is_alone(settings: Settings) -> bool:
    """Such an agent's rankings only keep its best checkpoint, so they get few episodes."""
    return settings.population.size == 1


def divide(total: int, parts: int) -> list[int]:
    return [total // parts + (index < total % parts) for index in range(parts)]
