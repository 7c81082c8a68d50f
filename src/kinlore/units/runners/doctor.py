"""What `kinlore doctor` finds out in a slot, since a wrong build of PyTorch can crash a process."""

from typing import Any

from kinlore.base.errors import WorkError
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fused import why_not_fused
from kinlore.config.settings import Settings
from kinlore.envs.batch import EnvRecipe
from kinlore.units.control import Control
from kinlore.units.host_checks import LearningPath


def answer(job: dict[str, Any], control: Control) -> Any:
    with control.loading():
        match job["check"]:
            case "kernels":
                from kinlore.learn.backend import why_no_kernels

                return why_no_kernels()
            case "cpu" | "gpu":
                from kinlore.learn import device

                on_gpu = job["check"] == "gpu"
                return device.try_first_gpu() if on_gpu else device.self_test(device.CPU)
            case "path":
                settings, facts = Settings(**job["settings"]), EnvFacts(**job["facts"])
                return learning_path(EnvRecipe(settings, Source(), facts)).plain()
        from kinlore.units.runners.gpu_check import run_gpu_test
    return run_gpu_test(control.pulse).plain()


def learning_path(recipe: EnvRecipe) -> LearningPath:
    """Choose as a `learn` unit of a whole group does."""
    from kinlore.learn.backend import Fused, for_learning

    learner, population = recipe.settings.learner, recipe.settings.population
    agents = 1 if learner.network.encoder else min(population.group_size, population.size)
    try:
        backend = for_learning(recipe, agents)
    except WorkError as error:
        return LearningPath(path=None, reason=str(error))
    if isinstance(backend, Fused):
        path, reason = "fused", "The fused kernels can run its network."
    elif backend.device.type == "cpu":
        obstacle = why_not_fused(learner, recipe.facts)
        path, reason = "pytorch", f"It needs PyTorch, since {obstacle}." if obstacle else ""
    else:
        path, reason = "gpu", f"learner.device is {learner.device}."
        reason += " The study is large enough for the GPU." * (learner.device == "auto")
    return LearningPath(
        path=path, device=str(backend), reason=f"{reason} {backend.remark or ''}".strip()
    )
