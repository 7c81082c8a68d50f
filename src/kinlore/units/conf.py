"""A unit's `conf.yaml`, and the manifest that says it is done."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.record import Record
from kinlore.config.settings import Hyperparameters, Settings
from kinlore.corpus.random_baseline import Baseline

UNIT_FORMAT = 3

Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,99}$")]
Episodes = dict[str, tuple[float, ...]]  # Each metric's value in each episode.


class AgentSpec(Record):
    """One agent of a `learn` unit."""

    name: FileName
    seed: int
    start_env_steps: int
    target_env_steps: int
    hyperparameters: Hyperparameters
    parent: Hash | None  # None only for the founder, made from the study's seed or from `weights`.
    weights: Hash | None = None  # Replaces the network and optimiser of the parent.
    corpus: Hash | None = None


class LearnTask(Record):
    kind: Literal["learn"] = "learn"
    agents: tuple[AgentSpec, ...]
    baseline: Baseline = Baseline()
    most_reported: int = 0

    def inputs(self) -> list[str]:
        return [
            blob
            for agent in self.agents
            for blob in (agent.parent, agent.weights, agent.corpus)
            if blob
        ]


class ScoutTask(Record):
    kind: Literal["scout"] = "scout"
    seed: int
    baseline: Baseline | None = None  # Without one, the unit surveys the environment to make it.
    wanted: int | None = None  # It stops early once it has solved this many seeds.
    frontier: Hash | None = None  # Where earlier scouts left off.
    first_seed: int | None = None  # Without a frontier, the episode that it searches first.
    steps_per_seed: int | None = None  # It moves on from a seed that has had this many.

    def inputs(self) -> list[str]:
        return [self.frontier] if self.frontier else []


class VerifyTask(Record):
    kind: Literal["verify"] = "verify"
    claims: Hash | None = None  # Discoveries.
    tighten: Literal["no", "quickly", "thoroughly"] = "no"
    # Or scouts' reports, by name, and the frontier that they went on from.
    reports: dict[str, Hash] = Field(default_factory=dict)
    frontier: Hash | None = None
    baseline: Baseline = Baseline()

    def inputs(self) -> list[str]:
        return [blob for blob in (self.claims, self.frontier, *self.reports.values()) if blob]


class EvaluateTask(Record):
    kind: Literal["evaluate"] = "evaluate"
    agent: str
    checkpoint: Hash
    first_seed: int
    episodes: int
    deterministic: bool = False
    rivals: dict[str, Hash] = Field(default_factory=dict)  # More agents, for the same seeds.

    def inputs(self) -> list[str]:
        return [self.checkpoint, *self.rivals.values()]


class FitTask(Record):
    """The model itself travels beside the unit, in memory."""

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


Task = LearnTask | ScoutTask | VerifyTask | EvaluateTask | FitTask


class Needs(Record):
    """What a host must have free for a unit. Amounts are bytes."""

    memory: int = 0
    disk: int = 0
    gpu_memory: int = 0  # 0: it does without a GPU.
    compute_capability: float = 0.0


class UnitConf(Record):
    format: int = UNIT_FORMAT
    study: str
    generation: int
    # For `learn`, steps lived, summed over its agents. For `scout`, the most that it may take.
    # For `fit`, the samples that it sees.
    start_env_steps: int = 0
    target_env_steps: int = 0
    replays: bool = False  # Whether the environment has shown that it replays from a seed.
    seeds: tuple[int, int] | None = None  # The range that a lent computer's episodes start from.
    task: Task = Field(discriminator="kind")
    settings: Settings
    source: Source
    facts: EnvFacts
    # These come last, since they alone may change from one attempt to the next.
    needs: Needs = Needs()
    fingerprint: Fingerprint | None = None  # What the host's copy of the environment must match.

    @property
    def assigned_seeds(self) -> range | None:
        return range(*self.seeds) if self.seeds else None

    @property
    def steps(self) -> int:
        return self.target_env_steps - self.start_env_steps

    @property
    def cores(self) -> int:
        """How many the unit can use. A twin is too quick to be worth another process."""
        learner = self.settings.learner
        learns = self.task.kind == "learn" and self.steps > 0
        spreads = learner.algorithm == "a3c" or not self.facts.twin
        return learner.processes if learns and spreads else 1


class Manifest(Record):
    """Written last. A unit without one is not done, whatever its exit code."""

    format: int = UNIT_FORMAT
    env_steps: int = 0
    replay_steps: int = 0
    eval_steps: int = 0
    episodes_cut: int = 0
    seconds: float = 0.0
    phases: dict[str, float] = Field(default_factory=dict)  # They add up to `seconds`.
    files: dict[FileName, Hash] = Field(default_factory=dict)
    # learn: each agent's mean metrics.
    metrics: dict[str, dict[str, float]] = Field(default_factory=dict)
    device: str | None = None
    device_remark: str | None = None  # Why a GPU was left alone.
    # scout
    baseline: Baseline | None = None
    replay_problem: str | None = None
    solved: int = 0
    exhausted: bool = False
    left_off: tuple[int, bool] | None = None  # The frontier's seed, and whether its cells are fine.
    record_holder: str | None = None  # verify: who found the frontier's new best path.
    # verify: for each claim in order, the reason for rejecting it, or None.
    objections: tuple[str | None, ...] = ()
    # evaluate
    episodes: Episodes = Field(default_factory=dict)
    rivals: dict[str, Episodes] = Field(default_factory=dict)


DISCOVERIES_FILE = "discoveries.safetensors"
FRONTIER_FILE = "frontier.safetensors"
MODEL_FILE = "model.safetensors"


def checkpoint_file(agent: str) -> str:
    return f"{agent}.safetensors"


def discoveries_file(agent: str) -> str:
    return f"{agent}.{DISCOVERIES_FILE}"
