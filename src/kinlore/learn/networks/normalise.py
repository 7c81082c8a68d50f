"""Running statistics. They are buffers of the network, so every checkpoint holds them."""

import torch
from torch import Tensor, nn

from kinlore.learn.constants import CLIP, EPSILONS, RESOLUTION, UNSEEN_VARIANCE


class RunningMoments(nn.Module):
    """With `scale_free`, the result is the same in any units and from any origin."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, *, scale_free: bool = False) -> None:
        super().__init__()
        self._scale_free = scale_free
        dtype, variance = (torch.float64, UNSEEN_VARIANCE) if scale_free else (torch.float32, 1.0)
        # PyTorch would make a tensor of a float on every call.
        self._epsilon = torch.tensor(EPSILONS[scale_free], dtype=dtype)
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(1, width, dtype=dtype))
        self.register_buffer("variance", torch.full((1, width), variance, dtype=dtype))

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
        if self._scale_free:
            self.variance.clamp_(min=(RESOLUTION * self.mean).square_())

    def forward(self, values: Tensor) -> Tensor:
        scale = (self.variance + self._epsilon).rsqrt_().unsqueeze(1)
        return (values - self.mean.unsqueeze(1)).mul_(scale).clamp_(-CLIP, CLIP).float()


class RunningRange(nn.Module):
    """The lowest and highest value that each channel of an image has had."""

    count: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("low", torch.zeros(1, channels, dtype=torch.float64))
        self.register_buffer("high", torch.zeros(1, channels, dtype=torch.float64))

    def update(self, images: Tensor) -> None:
        """Take in [agents, samples, channels, height, width] values."""
        low, high = images.amin((1, 3, 4)).double(), images.amax((1, 3, 4)).double()
        seen = (self.count > 0).unsqueeze(1)
        self.low.copy_(torch.where(seen, self.low.minimum(low), low))
        self.high.copy_(torch.where(seen, self.high.maximum(high), high))
        self.count += images.shape[1]

    def spans(self) -> Tensor:
        """Return [agents, channels]. They are infinite until something has been seen."""
        spans = (self.high - self.low).clamp(min=RESOLUTION * self.low.abs())
        return torch.where((self.count > 0).unsqueeze(1), spans, torch.inf)
