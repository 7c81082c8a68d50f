"""Train populations of reinforcement-learning agents that share verified discoveries."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kinlore.api.agent import load_agent
    from kinlore.api.supervised.manager import DataPipelineManager
    from kinlore.api.training import train
    from kinlore.base.errors import InputError, KinloreError, WorkError

__all__ = ["DataPipelineManager", "InputError", "KinloreError", "WorkError", "load_agent", "train"]

# Loaded on first use, so that importing kinlore starts nothing and leaves PyTorch alone.
_MODULES = {
    "DataPipelineManager": "kinlore.api.supervised.manager",
    "load_agent": "kinlore.api.agent",
    "train": "kinlore.api.training",
}

# Gymnasium is slow to import, so `kinlore/` ids are registered only for a caller that has it.
if "gymnasium" in sys.modules:
    importlib.import_module("kinlore.envs.bundled")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kinlore' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES.get(name, "kinlore.base.errors")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
