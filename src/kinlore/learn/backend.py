"""Choose between the fused kernels and PyTorch, and load only the one that is chosen."""

import functools
import importlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from kinlore.base.errors import WorkError
from kinlore.config.fused import why_not_fused
from kinlore.envs.batch import EnvRecipe
from kinlore.learn.gpu_choice import may_have_gpu, why_not_gpu

if TYPE_CHECKING:
    from kinlore.learn.device import Compute


@dataclass(frozen=True, slots=True)
class Fused:
    """Stands where PyTorch's path has a `Compute`."""

    remark: str | None = None
    hosts_twin = False

    def __str__(self) -> str:
        return "cpu, fused"


Backend: TypeAlias = "Fused | Compute"


def for_learning(recipe: EnvRecipe, agents: int) -> Backend:
    """Raise WorkError if the settings ask for a GPU that cannot be used."""
    learner, remark = recipe.settings.learner, None
    wants_gpu = learner.device.startswith("cuda")
    if learner.device == "auto" and may_have_gpu():
        reason = why_not_gpu(recipe, agents)
        wants_gpu, remark = not reason, reason and f"The GPU is left alone: {reason}."
    if wants_gpu or why_not_fused(learner, recipe.facts):
        from kinlore.learn.device import choose

        _use_one_thread()
        compute = choose(recipe, agents)
        if compute.device.type != "cpu" or why_not_fused(learner, recipe.facts):
            return compute
        remark = compute.remark
    chosen = on_cpu(recipe)
    return replace(chosen, remark=chosen.remark or remark)


def on_cpu(recipe: EnvRecipe) -> Backend:
    remark = None
    if not why_not_fused(recipe.settings.learner, recipe.facts):
        if not (problem := why_no_kernels(recipe.settings.learner.traits.kernels)):
            return Fused()
        remark = f"PyTorch does the work of the fused kernels, more slowly. {problem}"
    from kinlore.learn.device import CPU

    _use_one_thread()
    return replace(CPU, remark=remark)


@functools.cache
def why_no_kernels(module: str = "native") -> str | None:
    """Load them, which the first time in an install takes seconds to compile them."""
    try:
        importlib.import_module(f"kinlore.learn.kernels.{module}").kernels()
    except (ImportError, OSError, WorkError) as error:
        return f"They cannot be used here: {error}"
    return None


def memory_errors(backend: Backend) -> tuple[type[Exception], ...]:
    """Return what is raised when the memory of its device runs out."""
    if isinstance(backend, Fused):
        return ()
    from kinlore.learn.device import OutOfMemory

    return (OutOfMemory,)


def _use_one_thread() -> None:
    from kinlore.learn.networks.actor_critic import use_one_thread

    use_one_thread()
