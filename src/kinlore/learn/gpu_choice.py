"""Whether a GPU is in question, found without loading PyTorch."""

import os

import pynvml

from kinlore.envs.batch import EnvRecipe

# A small network takes a GPU longer to call than a core to compute, unless the batch is large.
_FEWEST_COPIES = 1024
_WIDE_LAYER = 512


def may_have_gpu() -> bool:
    if os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount() > 0
    except pynvml.NVMLError:
        return False


def why_not_worth_a_gpu(recipe: EnvRecipe, agents: int) -> str | None:
    learner = recipe.settings.learner
    if learner.traits.runs_copies:
        return "A3C runs on CPU cores"
    copies, shape = agents * learner.num_envs, learner.network
    heavy = recipe.facts.has("image") or shape.encoder or max((0, *shape.hidden)) >= _WIDE_LAYER
    if heavy or copies >= _FEWEST_COPIES:
        return None
    return (
        f"this study is too small to use it. A network of this size needs {_FEWEST_COPIES:,} "
        f"copies of the environment in a unit, and population.group_size x learner.num_envs "
        f"gives {copies:,}"
    )
