"""Which device a group learns on, and in which precision."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from kinlore.base import nvidia
from kinlore.base.errors import WorkError
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import allocate
from kinlore.learn.gpu_choice import WITHOUT_CUDA, has_wide_layer, may_have_gpu, why_not_worth_a_gpu
from kinlore.learn.graphs import Capture, Captured, capture_on, first_line

_WORKING_BYTES = 2**30  # For weights, activations and the libraries' own use.
_TOLERANCES = {torch.float32: 5e-3, torch.float16: 2e-2, torch.bfloat16: 0.1}  # TF32 is coarse.

OutOfMemory = torch.OutOfMemoryError


@dataclass(slots=True)
class Compute:
    device: torch.device
    precision: torch.dtype = torch.float32
    hosts_twin: bool = False  # Whether a twin runs there too, in PyTorch and not in NumPy.
    remark: str | None = None  # Why a GPU was left alone, or what is not a CUDA graph there.
    capture: Capture | None = None

    def __str__(self) -> str:
        return f"{self.device}, {str(self.precision).removeprefix('torch.')}"

    def captured(
        self, what: str, function: Callable[..., Any], state: Callable[[], Sequence[torch.Tensor]]
    ) -> Callable[..., Any]:
        """Return the function, as a graph where the device has those. See `Captured`."""
        if self.capture is None:
            return function
        return Captured(function, state, self.capture, partial(self.note_eager, what))

    def note_eager(self, what: str, reason: str) -> None:
        remark = f"{what} runs without a CUDA graph, and so more slowly: {reason.rstrip('.')}."
        if self.capture and remark not in (self.remark or ""):
            self.remark = f"{self.remark} {remark}" if self.remark else remark


CPU = Compute(torch.device("cpu"))


def choose(recipe: EnvRecipe, agents: int) -> Compute:
    """Raise WorkError if the settings ask for a GPU that cannot be used."""
    learner = recipe.settings.learner
    if learner.device.startswith("cuda"):
        compute = _on_gpu(recipe, int(learner.device.partition(":")[2] or 0), agents)
        if isinstance(compute, str):
            raise WorkError(
                f"learner.device is {learner.device}, but {compute}. With auto or cpu, the study "
                "runs on the CPU.",
                "gpu_unsupported",
            )
        return compute
    remark = None
    if learner.device == "auto" and (_count_gpus()[0] or may_have_gpu()):
        reason = _why_absent(0) or why_not_worth_a_gpu(recipe, agents)
        compute = reason or _on_gpu(recipe, 0, agents)
        if not isinstance(compute, str):
            return compute
        remark = f"The GPU is left alone: {compute}."
    # Only convolutions and wide layers have enough arithmetic to repay the casts.
    native = torch.bfloat16 if recipe.facts.has("image") and has_fast_bfloat16() else None
    return Compute(CPU.device, _precision(recipe, native), remark=remark)


def has_fast_bfloat16() -> bool:
    """Without AMX, Intel's bfloat16 instructions multiply more slowly than its float32 ones."""
    features = torch.cpu.get_capabilities()
    is_intel = "intel" in features.get("cpu_name", "").lower()
    return bool(features.get("amx_bf16") or (features.get("avx512_bf16") and not is_intel))


def self_test(compute: Compute) -> str | None:
    """Try what a learner does, forward and backward, and say how it differs from the CPU's."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(4, 3, 16, 16), (8, 3, 4, 4), (2, 392, 32)]
    inputs = [torch.randn(shape, generator=generator) / shape[1] ** 0.5 for shape in shapes]

    def run(on: Compute) -> torch.Tensor:
        images, kernel, weight = (tensor.to(on.device, copy=True) for tensor in inputs)
        trained = [kernel.requires_grad_(), weight.requires_grad_()]
        with torch.autocast(on.device.type, on.precision, enabled=on.precision != torch.float32):
            maps = functional.conv2d(images, kernel, stride=2).tanh()
            outputs = torch.bmm(maps.reshape(2, 2, -1), weight)
        loss = outputs.float().log_softmax(2)[..., 0].sum()
        return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, trained)]).cpu()

    expected = run(CPU)
    try:
        error = float((run(compute) - expected).norm() / expected.norm())
    except (RuntimeError, AssertionError) as failure:
        return f"it failed a self-test ({first_line(failure)})"
    if not error <= _TOLERANCES[compute.precision]:
        return f"it got wrong answers in a self-test (off by {error:.0%})"
    return None


def try_first_gpu() -> str | None:
    return _why_absent(0) or self_test(Compute(torch.device("cuda", 0)))


def _count_gpus() -> tuple[int, str]:
    """Also return PyTorch's complaint, which it makes as a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return count, "".join(f" ({first_line(warning.message)})" for warning in caught[:1])


def _why_absent(index: int) -> str | None:
    count, complaint = _count_gpus()
    if not count and not torch.backends.cuda.is_built():
        return WITHOUT_CUDA.format(torch.__version__)
    if not count and (cause := nvidia.why_none_visible()):
        return cause
    found = f"only {', '.join(f'cuda:{n}' for n in range(count))}" if count else "no GPU"
    return f"PyTorch finds {found}{complaint}" if index >= count else None


def _on_gpu(recipe: EnvRecipe, index: int, agents: int) -> Compute | str:
    """Return the GPU, tested, or the reason why it cannot be used."""
    if absent := _why_absent(index):
        return absent
    try:
        generation, _ = torch.cuda.get_device_capability(index)
        free_bytes = torch.cuda.mem_get_info(index)[0] + torch.cuda.memory_reserved(index)
    except RuntimeError as failure:
        return f"it could not be opened ({first_line(failure)})"
    step_bytes = sum(part.nbytes for part in allocate(recipe.facts.parts, 1))
    needed = _WORKING_BYTES + 4 * agents * recipe.settings.learner.rollout_size * step_bytes
    if free_bytes < needed and recipe.settings.learner.device == "auto":
        return f"it has {free_bytes / 2**30:.1f} GB free, and a unit needs {needed / 2**30:.1f}"
    # Tensor cores came with compute capability 7, and TF32 and bfloat16 with 8.
    native = torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    exact = recipe.settings.learner.precision == "float32"
    torch.backends.cuda.matmul.fp32_precision = "ieee" if exact else "tf32"
    torch.backends.cudnn.conv.fp32_precision = "ieee" if exact else "tf32"  # type: ignore[attr-defined]
    device, shape = torch.device("cuda", index), recipe.settings.learner.network
    is_large = recipe.facts.has("image") or (has_wide_layer(recipe) and not shape.encoder)
    compute = Compute(device, _precision(recipe, native if is_large else None), hosts_twin=True)
    compute.capture = partial(capture_on, device)
    if shape.encoder:  # A replay would skip its Python code, whatever that does.
        compute.note_eager("The network", "it has an encoder of your own")
        compute.capture = None
    return self_test(compute) or compute


def _precision(recipe: EnvRecipe, automatic: torch.dtype | None) -> torch.dtype:
    wanted = recipe.settings.learner.precision
    return (automatic or torch.float32) if wanted == "auto" else getattr(torch, wanted)
