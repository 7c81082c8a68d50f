"""Running statistics. They are buffers of the network, so every checkpoint holds them."""

import torch
from torch import Tensor, nn

_CLIP = 10.0


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def update(self, batch: Tensor) -> None:
        """Take in [samples, width] values."""
        variance, mean = torch.var_mean(batch.double(), dim=0, correction=0)
        self.count += len(batch)
        weight = len(batch) / self.count
        shift = mean - self.mean
        self.mean += weight * shift
        self.variance.copy_((1 - weight) * (self.variance + weight * shift**2) + weight * variance)

    def forward(self, values: Tensor) -> Tensor:
        return self.scale(values - self.mean)

    def scale(self, values: Tensor) -> Tensor:
        return (values * torch.rsqrt(self.variance + 1e-8)).clamp(-_CLIP, _CLIP)
