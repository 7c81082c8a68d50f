"""A group's hyperparameters, as tensors."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kinlore.config.settings import Hyperparameters
from kinlore.learn.transfer import upload


class HyperparameterTensors(NamedTuple):
    """Each is [agents, 1]."""

    lr: Tensor
    gamma: Tensor
    gae_lambda: Tensor
    clip_range: Tensor
    entropy_coef: Tensor
    value_coef: Tensor
    max_grad_norm: Tensor
    imitation_coef: Tensor

    @classmethod
    def of(cls, agents: Sequence[Hyperparameters], device: torch.device) -> Self:
        table = np.array([[[getattr(own, name)] for own in agents] for name in cls._fields])
        return cls(*upload(table.clip(max=1e30).astype(np.float32), device))
