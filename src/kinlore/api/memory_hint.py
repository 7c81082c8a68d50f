"""Suggest memory when a study ends with a weak agent that has none."""

from kinlore.coordinator.schedules import limits
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.study import Study

_FEWEST_STEPS = 100_000  # After fewer, a weak agent has only had too little practice.
_GOOD_SUCCESS = 0.8


def memory_hint(study: Study) -> str | None:
    settings, facts = study.settings, study.facts
    if settings.learner.network.memory or settings.learner.algorithm != "ppo" or facts.atari:
        return None
    if limits.ended_by(study) != "env_steps" or study.row.env_steps < _FEWEST_STEPS:
        return None
    if settings.designs or not (weakness := _weakness(study)):
        return None
    return (
        f"The best agent of {study.name} {weakness}, and it acts on the present observation alone. "
        "If the task needs it to recall earlier ones, set learner.network.memory=64. Otherwise "
        "try a larger env_steps."
    )


def _weakness(study: Study) -> str | None:
    if (best := agent_store.best(study)) is None:
        return None
    scores, trial = best.scores, study.facts.trial
    if "success" in scores:
        success = scores["success"]
        return f"succeeds in {success:.0%} of episodes" if success < _GOOD_SUCCESS else None
    if trial and trial.rewards == "survival":
        falls = scores["length"] < study.settings.max_episode_steps / 2
        return f"lasts for {scores['length']:,.0f} steps" if falls else None
    baseline = study.baseline  # Where chance decides much, no mean beats its lucky episodes.
    if baseline.has_chance or baseline.is_success(scores["return"]):
        return None
    return "does no better than the best tenth of random play"
