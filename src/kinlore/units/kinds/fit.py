"""The `fit` unit trains one supervised model."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from kinlore.base.sizes import GB
from kinlore.config.settings import Settings
from kinlore.units.kinds.base import OLDEST_CAPABILITY, PYTORCH_BYTES, Hash, Manifest, Needs, Task

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


MODEL_FILE = "model.safetensors"


class FitResult(Manifest):
    kind: Literal["fit"] = "fit"
    metrics: dict[str, dict[str, float]] = Field(default_factory=dict)  # By the model's name.


class FitTask(Task):
    """The model itself travels beside the unit, in memory."""

    result, label, needs_torch, fails_study = FitResult, "fitting", True, False

    kind: Literal["fit"] = "fit"
    name: str
    data: Hash
    loss: str
    epochs: int
    lr: float
    batch_size: int
    seed: int
    structure: Hash  # Of its layers and its code.
    first_weights: Hash
    parameters: int
    weight_bytes: int
    memory: int  # That the model and the data take.

    def inputs(self) -> list[str]:
        return [self.data]

    def is_complete(self, conf: "UnitConf", result: FitResult) -> bool:
        return result.env_steps == conf.steps and MODEL_FILE in result.files

    def own_needs(self, settings: Settings) -> Needs:
        on_gpu = settings.learner.device.startswith("cuda")
        return Needs(
            memory=PYTORCH_BYTES + self.memory,
            disk=self.memory,
            gpu_memory=(GB + self.memory) * on_gpu,
            compute_capability=OLDEST_CAPABILITY * on_gpu,
        )
