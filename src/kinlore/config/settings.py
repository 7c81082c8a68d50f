"""Every setting of a study, with its type, bounds and meaning."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AllowInfNan,
    BeforeValidator,
    Field,
    JsonValue,
    Strict,
    StrictBool,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from kinlore.base.errors import brief, suggestion
from kinlore.config import numbers
from kinlore.config.algorithms import ALGORITHMS, Algorithm
from kinlore.config.record import Record

# Strict, so that `true` is not 1; but 2e6 is a whole number, and so is "2M".
Whole = Annotated[int, Strict(), BeforeValidator(numbers.count)]
Real = Annotated[float, Strict(), AllowInfNan(False), BeforeValidator(numbers.real)]
Seconds = Annotated[float, Strict(), AllowInfNan(False), BeforeValidator(numbers.seconds)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
Seed = Annotated[Whole, Field(ge=0, le=2**63 - 1)]
Schedule = Literal["constant", "linear"]

BUILT_IN_METRICS = ("return", "success", "length")
MAX_ROLLOUT = 2**22
MAX_ENV_STEPS, MAX_GENERATIONS, MAX_PROBLEMS = 10**15, 1_000_000, 10_000

_ProblemCount = Annotated[Whole, Field(ge=1, le=MAX_PROBLEMS)]
_ProblemSeeds = Annotated[tuple[Seed, ...], Field(min_length=1, max_length=MAX_PROBLEMS)]


class Hyperparameters(Record):
    """The settings that mutation may change. None alters a shape or a loop count."""

    lr: Real = Field(1e-3, gt=0, le=10)
    gamma: Real = Field(0.99, ge=0, le=1)
    gae_lambda: Real = Field(0.95, ge=0, le=1)
    clip_range: Real = Field(0.2, gt=0, le=10)
    entropy_coef: Real = Field(0.01, ge=0, le=100)
    value_coef: Real = Field(0.5, ge=0, le=100)
    max_grad_norm: Real = Field(0.5, gt=0)
    imitation_coef: Real = Field(0.5, ge=0, le=100)
    weight_decay: Real = Field(0.0, ge=0, le=10)


class Network(Record):
    hidden: tuple[Annotated[Whole, Field(ge=1, le=8192)], ...] = Field((64, 64), max_length=16)
    activation: Literal["tanh", "relu", "elu", "gelu", "silu", "leaky_relu"] = "tanh"
    shared: StrictBool = False
    memory: Whole = Field(0, ge=0, le=4096)
    encoder: Name | None = None

    @field_validator("encoder")
    @classmethod
    def _names_a_class(cls, encoder: str | None) -> str | None:
        if encoder is not None and not all(encoder.partition(":")):
            raise ValueError("write it as module:Class")
        return encoder


class Novelty(Record):
    enabled: StrictBool = False
    coef: Real = Field(0.5, ge=0, le=100)
    gamma: Real = Field(0.99, ge=0, lt=1)
    proportion: Real = Field(0.25, gt=0, le=1)
    normalise_apart: StrictBool = False
    advantage_scale: Real = Field(1.0, gt=0, le=100)


class Sac(Record):
    buffer_steps: Whole = Field(1_000_000, ge=1)
    buffer_megabytes: Real = Field(128, gt=0, le=100_000)
    random_steps: Whole = Field(5000, ge=0)
    critics: Whole = Field(2, ge=1, le=16)
    target_rate: Real = Field(0.02, gt=0, le=1)
    drop_fraction: Real = Field(0.1, ge=0, le=0.5)
    target_entropy: Real = Field(-0.5, ge=-100, le=0.69)
    hindsight: Real = Field(0.8, ge=0, le=1)
    discovery_share: Real = Field(0.25, ge=0, le=1)


class Learner(Hyperparameters):
    algorithm: Literal[*ALGORITHMS] = "ppo"  # type: ignore[valid-type]
    lock: StrictBool = True
    processes: Whole = Field(1, ge=1, le=256)
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    num_envs: Whole = Field(16, ge=1, le=65_536)
    rollout_steps: Whole = Field(64, ge=1, le=65_536)
    epochs: Whole = Field(8, ge=1, le=100_000)
    minibatch_size: Whole = Field(256, ge=1)
    lr_schedule: Schedule = "constant"
    clip_schedule: Schedule = "constant"
    target_kl: Real | None = Field(None, gt=0)
    # Actions range over [-1, 1] here, where a spread of 1 would clip a third of the samples.
    log_std: Real = Field(-0.5, ge=-10, le=2)
    noise_correlation: Real = Field(0.0, ge=0, lt=1)
    scale_rewards: StrictBool = True
    clip_rewards: StrictBool = False
    network: Network = Network()
    novelty: Novelty = Novelty()
    sac: Sac = Sac()

    @property
    def traits(self) -> Algorithm:
        return ALGORITHMS[self.algorithm]

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps

    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(**self.model_dump(include=set(Hyperparameters.model_fields)))

    @field_validator("device")
    @classmethod
    def _names_a_device(cls, device: str) -> str:
        if not re.fullmatch("auto|cpu|cuda(:[0-9]{1,2})?", device):
            advice = suggestion(device.lower().replace("gpu", "cuda"), ["auto", "cpu", "cuda"])
            raise ValueError(f"{brief(device)} is no device.{advice} Use auto, cpu, cuda or cuda:N")
        return device

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.traits.runs_copies and self.device.startswith("cuda"):
            raise ValueError(
                f"{self.algorithm} runs on CPU cores, so its device cannot be {self.device}"
            )
        if self.rollout_size > MAX_ROLLOUT:
            raise ValueError(
                f"num_envs x rollout_steps is {self.rollout_size:,}; the limit is {MAX_ROLLOUT:,}"
            )
        return self


class Range(Record):
    range: tuple[Real, Real]


class Choices(Record):
    choices: tuple[Real, ...] = Field(min_length=1, max_length=1000)


Mutation = Range | Choices | Literal["fixed"]


def _read_mutation(name: str, given: Any) -> Mutation:
    if name not in Hyperparameters.model_fields:
        raise ValueError(
            f"'{name}' cannot be mutated.{suggestion(name, Hyperparameters.model_fields)} "
            f"These can: {', '.join(Hyperparameters.model_fields)}"
        )
    if given == "fixed":
        return "fixed"
    try:
        rule = (Range if "range" in given else Choices).model_validate(given)
    except (TypeError, ValueError):
        raise ValueError(
            f"give {name} as {{range: [LOW, HIGH]}}, {{choices: [A, B]}} or fixed"
        ) from None
    if isinstance(rule, Range) and rule.range[0] > rule.range[1]:
        raise ValueError(f"the range of {name} must be [LOW, HIGH], in that order")
    for value in rule.range if isinstance(rule, Range) else rule.choices:
        try:
            Hyperparameters(**{name: value})
        except ValueError:
            raise ValueError(f"{value} is not a legal value of learner.{name}") from None
    return rule


class Population(Record):
    size: Whole = Field(4, ge=1, le=10_000)
    generations: Whole = Field(1, ge=1, le=MAX_GENERATIONS)
    selection: StrictBool = True
    merge: StrictBool = True
    replace_fraction: Real = Field(0.25, ge=0, lt=1)
    group_size: Whole = Field(1, ge=1, le=10_000)
    metric: Name = "return"
    minimize: StrictBool = False
    eval_episodes: Whole | None = Field(None, ge=1, le=100_000)
    mutate: dict[str, Mutation] = Field(default_factory=dict)

    @property
    def merges(self) -> bool:
        return self.merge and self.size > 1

    @field_validator("mutate", mode="before")
    @classmethod
    def _read_mutations(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: _read_mutation(str(name), rule) for name, rule in given.items()}


class Corpus(Record):
    enabled: StrictBool = True
    share: StrictBool = True
    scout_share: Real = Field(0.4, ge=0, le=1)
    scouts: Whole = Field(4, ge=1, le=10_000)
    cell: Name | None = None
    solved_seeds: Whole = Field(12, ge=1, le=100_000)
    steps_per_seed: Whole = Field(100_000, ge=1)
    recent: Whole = Field(200, ge=0, le=100_000)
    max_discoveries: Whole = Field(5000, ge=4, le=1_000_000)

    @field_validator("cell")
    @classmethod
    def _names_a_function(cls, cell: str | None) -> str | None:
        if cell not in (None, "observation") and not all(str(cell).partition(":")):
            raise ValueError("write it as module:function, or as observation")
        return cell

    @property
    def cell_function(self) -> str | None:
        return None if self.cell == "observation" else self.cell


class Atari(Record):
    sticky_actions: Real = Field(0.25, ge=0, lt=1)
    noop_frames: Whole = Field(30, ge=0, le=1000)
    frame_stack: Whole = Field(4, ge=1, le=64)
    episodic_life: StrictBool = False
    fire_on_reset: StrictBool = False


class EnvSettings(Record):
    """The settings that make the environment, which is needed before the others' defaults."""

    env: Name
    env_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    wrappers: tuple[dict[str, dict[str, JsonValue]], ...] = Field((), max_length=32)
    stall_seconds: Seconds = Field(60, ge=1, le=604_800)
    atari: Atari = Atari()

    @property
    def arguments(self) -> dict[str, Any]:
        return {"env_kwargs": self.env_kwargs, "wrappers": self.wrappers}

    @field_validator("wrappers", mode="before")
    @classmethod
    def _read_wrappers(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return given
        entries: list[Any] = [{entry: {}} if isinstance(entry, str) else entry for entry in given]
        if not all(isinstance(entry, dict) and len(entry) == 1 for entry in entries):
            raise ValueError("write each wrapper as '- module.Class: {argument: value}'")
        return [{name: kwargs or {} for name, kwargs in entry.items()} for entry in entries]


class Settings(EnvSettings):
    seed: Seed = 0
    objective: Literal["policy", "discovery"] = "policy"
    problems: _ProblemCount | _ProblemSeeds | None = None
    env_steps: Whole = Field(1_000_000, ge=1, le=MAX_ENV_STEPS)
    stop_at: Real | None = None
    max_seconds: Seconds | None = Field(None, gt=0, le=10**9)
    open_budget: StrictBool = False
    max_episode_steps: Whole = Field(5000, ge=1, le=10**9)
    info_keys: tuple[Name, ...] = Field((), max_length=100)
    description: str = Field("", max_length=10_000)
    share_arguments: tuple[Name, ...] = Field((), max_length=1000)
    plain_ppo: StrictBool = False
    keep_checkpoints: Literal["needed", "all"] = "needed"
    slice_seconds: Seconds = Field(1800, ge=1, le=604_800)
    lease_seconds: Seconds = Field(300, ge=1, le=604_800)
    population: Population = Population()
    corpus: Corpus = Corpus()
    learner: Learner = Learner()

    @property
    def designs(self) -> bool:
        return self.objective == "discovery"

    @property
    def only_scouts(self) -> bool:
        return self.corpus.enabled and self.corpus.scout_share == 1 and not self.designs

    @property
    def main_kind(self) -> str:
        """The kind of unit that does most of the study's work."""
        return "edit" if self.designs else "scout" if self.only_scouts else "learn"

    @field_validator("description", "info_keys", "share_arguments", "wrappers", mode="before")
    @classmethod
    def _may_be_blank(cls, given: Any, info: ValidationInfo) -> Any:
        return cls.model_fields[str(info.field_name)].default if given is None else given

    @field_validator("problems", mode="wrap")
    @classmethod
    def _is_count_or_seeds(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(
                f"give a count from 1 to {MAX_PROBLEMS:,} or a list of reset seeds, "
                f"not {brief(given)}"
            ) from None

    @model_validator(mode="after")
    def _suits_its_objective(self) -> Self:
        if self.problems is not None and self.objective != "discovery":
            raise ValueError("problems needs objective: discovery")
        if self.designs and (self.population.minimize or self.population.metric != "return"):
            raise ValueError("objective: discovery seeks the highest return, and no other metric")
        by_return = self.population.metric == "return" and not self.population.minimize
        if self.stop_at is not None and self.only_scouts and not by_return:
            raise ValueError("stop_at: a study that only scouts can stop only at a high return")
        if self.population.metric == "success" and not 0 <= (self.stop_at or 0) <= 1:
            raise ValueError(f"stop_at: success is a rate from 0 to 1, unlike {self.stop_at:g}")
        return self

    @model_validator(mode="after")
    def _metric_is_measured(self) -> Self:
        if taken := set(self.info_keys) & set(BUILT_IN_METRICS):
            raise ValueError(f"info_keys: '{min(taken)}' is the name of a built-in metric")
        metric, known = self.population.metric, (*BUILT_IN_METRICS, *self.info_keys)
        if metric not in known:
            raise ValueError(
                f"population.metric: unknown metric '{metric}'.{suggestion(metric, known)} "
                f"Use one of {', '.join(known)}, or add it to info_keys"
            )
        return self
