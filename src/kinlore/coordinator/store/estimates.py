"""What a study's units were seen to take, and from that what the next will need and earn."""

from statistics import median_low

from pydantic import Field

from kinlore.base.sizes import GB, MB
from kinlore.config.environment import EnvFacts
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.envs.codec import action_dtype, allocate
from kinlore.units.conf import LearnTask, Needs, UnitConf
from kinlore.units.protocol import Evidence

_PYTHON_BYTES, _PYTORCH_BYTES = 120 * MB, 330 * MB
_WEIGHT_COPIES, _ROLLOUT_COPIES = 12, 4  # Gradients, moments and checkpoints; samples and batches.
_SNAPSHOT_BYTES = 64 * 1024
_MOST_SCOUTED_BYTES = 64 * MB
_MARGIN = 1.15
_MOST_SURPRISE = 8  # Times the estimate: no reported peak counts for more.
_WITNESSES = 9
_CAPABILITIES = {"bfloat16": 8.0, "float16": 7.0}
_OLDEST_CAPABILITY = 5.0


class KindEstimate(Record):
    """Of one kind of unit."""

    results: int = 0
    steps_per_second: float | None = None  # Of a usual host.
    # Memory and disk, as the latest accounts saw them. The median counts, so one cannot mislead.
    peaks: dict[str, tuple[int, int]] = Field(default_factory=dict)

    def with_result(self, rate: float) -> "KindEstimate":
        usual = self.steps_per_second or rate
        return self.model_copy(
            update={"results": self.results + 1, "steps_per_second": usual**0.8 * rate**0.2}
        )

    def with_peak(self, witness: str, evidence: Evidence) -> "KindEstimate":
        peaks = dict(self.peaks)
        memory, disk = peaks.pop(witness, (0, 0))
        peaks[witness] = max(memory, evidence.peak_resident), max(disk, evidence.peak_disk)
        return self.model_copy(update={"peaks": dict(list(peaks.items())[-_WITNESSES:])})


class Estimates(Record):
    network_bytes: int = 0
    kinds: dict[str, KindEstimate] = Field(default_factory=dict)

    def of(self, kind: str) -> KindEstimate:
        return self.kinds.get(kind) or KindEstimate()

    def having(self, kind: str, measure: KindEstimate) -> "Estimates":
        return self.model_copy(update={"kinds": self.kinds | {kind: measure}})


def needs_of(kind: str, settings: Settings, facts: EnvFacts, measures: Estimates) -> Needs:
    learner = settings.learner
    agents = min(settings.population.group_size, settings.population.size)
    weights = agents * measures.network_bytes * _WEIGHT_COPIES
    tensors = weights + agents * learner.rollout_size * _step_bytes(facts) * _ROLLOUT_COPIES
    memory, disk, gpu = _PYTHON_BYTES, 8 * MB, Needs()
    if kind == "evaluate":
        memory = _PYTORCH_BYTES + weights
    elif kind == "learn":
        memory, disk = _PYTORCH_BYTES + tensors, disk + weights
        memory += (learner.processes - 1) * (
            memory if learner.algorithm == "a3c" else _PYTHON_BYTES
        )
        if learner.device.startswith("cuda"):
            capability = _CAPABILITIES.get(learner.precision, _OLDEST_CAPABILITY)
            gpu = Needs(gpu_memory=GB + tensors, compute_capability=capability)
    if peaks := measures.of(kind).peaks.values():
        memory, disk = (
            int(min(max(estimate, _MARGIN * median_low(seen)), _MOST_SURPRISE * estimate))
            for estimate, seen in zip((memory, disk), zip(*peaks, strict=True), strict=True)
        )
    return gpu.model_copy(update={"memory": memory, "disk": disk})


def needs_of_model(model_memory: int, settings: Settings) -> Needs:
    on_gpu = settings.learner.device.startswith("cuda")
    return Needs(
        memory=_PYTORCH_BYTES + model_memory,
        disk=model_memory,
        gpu_memory=(GB + model_memory) * on_gpu,
        compute_capability=_OLDEST_CAPABILITY * on_gpu,
    )


def most_uploaded_bytes(conf: UnitConf, measures: Estimates) -> int:
    """Return a size that all of an honest result's files together stay under."""
    if not isinstance(conf.task, LearnTask):
        return _MOST_SCOUTED_BYTES
    settings, action = conf.settings, conf.facts.action
    action_bytes, copies = action.width * action_dtype(action).itemsize, settings.learner.num_envs
    lived = max(spec.target_env_steps for spec in conf.task.agents)
    episode = min(settings.max_episode_steps, lived) * action_bytes
    copy = episode + _step_bytes(conf.facts) + _SNAPSHOT_BYTES
    agent = 4 * measures.network_bytes + (copies + 1) * copy + 64 * conf.task.most_reported
    return len(conf.task.agents) * agent + conf.steps * action_bytes + MB


def credit_for(kind: str, steps: int, settings: Settings, measures: Estimates) -> float:
    """One for a thousand steps, and as much again for each pass over 100,000 weights."""
    passes = settings.learner.epochs * measures.network_bytes / 400_000 if kind == "learn" else 0
    return steps / 1000 * (1 + passes)


def _step_bytes(facts: EnvFacts) -> int:
    return sum(part.nbytes for part in allocate(facts.parts, 1))
