"""Running statistics. They are buffers of the network, so every checkpoint holds them."""

import torch
from torch import Tensor, nn

_CLIP = 10.0
_EPSILON = torch.tensor(1e-8)  # PyTorch would make a tensor of a float on every call.


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(1, width))
        self.register_buffer("variance", torch.ones(1, width))

    def update(self, batch: Tensor) -> None:
        """Take in [agents, samples, width] values."""
        batch = batch.to(torch.float64, copy=True)
        mean = batch.mean(1)
        variance = batch.sub_(mean.unsqueeze(1)).square_().mean(1)
        self.count += batch.shape[1]
        weight = batch.shape[1] / self.count.unsqueeze(1)
        shift = mean - self.mean
        self.mean += weight * shift
        self.variance.copy_((1 - weight) * (self.variance + weight * shift**2) + weight * variance)

    def forward(self, values: Tensor) -> Tensor:
        scale = (self.variance + _EPSILON).rsqrt_().unsqueeze(1)
        return (values - self.mean.unsqueeze(1)).mul_(scale).clamp_(-_CLIP, _CLIP)
