"""Whether a GPU is in question, found without loading PyTorch."""

import importlib.util
import runpy
from pathlib import Path

from kinlore.base import nvidia
from kinlore.config.fused import why_not_fused
from kinlore.envs.batch import EnvRecipe

# A small network takes a GPU longer to call than a core to compute, unless the batch is large.
_FEWEST_COPIES = 1024
_FEWEST_SAMPLES = 4096  # In a group's minibatches, to outrun the fused kernels.
_WIDE_LAYER = 512

WITHOUT_CUDA = (
    "the installed PyTorch, {}, was built without CUDA ('kinlore doctor' says how to replace it)"
)


def may_have_gpu() -> bool:
    """A card that cannot be used counts too, so that the user is told why."""
    return bool(nvidia.visible_cards() or nvidia.why_none_visible())


def why_not_gpu(recipe: EnvRecipe, agents: int) -> str | None:
    """Say what rules a GPU out, as far as can be told without PyTorch."""
    if not (spec := importlib.util.find_spec("torch")) or not spec.origin:
        return "PyTorch is not installed"
    if (file := Path(spec.origin).with_name("version.py")).is_file():
        build = runpy.run_path(str(file))
        if not build.get("cuda") and not build.get("hip"):
            return WITHOUT_CUDA.format(build["__version__"])
    return why_not_worth_a_gpu(recipe, agents)


def has_wide_layer(recipe: EnvRecipe) -> bool:
    return max(recipe.settings.learner.network.hidden, default=0) >= _WIDE_LAYER


def why_not_worth_a_gpu(recipe: EnvRecipe, agents: int) -> str | None:
    learner = recipe.settings.learner
    if learner.traits.runs_copies:
        return "A3C runs on CPU cores"
    if recipe.facts.has("image") or learner.network.encoder or has_wide_layer(recipe):
        return None
    small = "this study is too small to use it. A network of this size needs"
    if (copies := agents * learner.num_envs) < _FEWEST_COPIES:
        return (
            f"{small} {_FEWEST_COPIES:,} copies of the environment in a unit, and "
            f"population.group_size x learner.num_envs gives {copies:,}"
        )
    samples = agents * learner.minibatch_size
    if samples < _FEWEST_SAMPLES and not why_not_fused(learner, recipe.facts):
        return (
            f"{small} {_FEWEST_SAMPLES:,} samples in each step of a unit's update, and "
            f"population.group_size x learner.minibatch_size gives {samples:,}"
        )
    return None
