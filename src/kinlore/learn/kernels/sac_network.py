"""One SAC agent's actor, critics and statistics, as NumPy arrays. NumPy also does its acting."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from kinlore.base.seeds import stream
from kinlore.base.tensors import Array
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import Observations
from kinlore.learn.constants import CLIP
from kinlore.learn.kernels.layout import aligned
from kinlore.learn.kernels.moments import Moments
from kinlore.learn.kernels.sac_records import (
    LOG_STD_MIDDLE,
    LOG_STD_RADIUS,
    POLICY_DELAY,
    QUANTILES,
)
from kinlore.learn.policy import diverged, misfit

_FIRST_TEMPERATURE, _FIRST_LOG_STD = 0.02, -0.5
_OUTPUT_GAIN = 0.1
LOG_TEMPERATURE = "actor.log_temperature"


class Weights:
    """Those that one Adam trains, end to end, with its moments."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        self.starts, self.size = dict(zip(shapes, [0, *ends], strict=False)), ends[-1]
        self.values, self.mean, self.square = aligned(3, self.size)
        self.steps = np.zeros(1, np.int64)
        self.named = {
            name: self.values[self.starts[name] : end].reshape(shape)
            for (name, shape), end in zip(shapes.items(), ends, strict=True)
        }


def _layers(name: str, widths: Sequence[int]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        shapes |= {f"{name}.{index}.weight": (outputs, inputs), f"{name}.{index}.bias": (outputs,)}
    return shapes


class SacNetwork:
    def __init__(self, recipe: EnvRecipe) -> None:
        learner, self._parts = recipe.settings.learner, recipe.facts.parts
        hidden, self.action_width = learner.network.hidden, recipe.facts.action.width
        self.depth = len(hidden) + 1
        self.features = sum(
            sum(part.choices()) if part.kind == "discrete" else part.width for part in self._parts
        )
        actor = _layers("actor", [self.features, *hidden, 2 * self.action_width])
        self.actor = Weights(actor | {LOG_TEMPERATURE: ()})
        widths = [self.features + self.action_width, *hidden, QUANTILES]
        critics = [_layers(f"critics.{index}", widths) for index in range(learner.sac.critics)]
        self.critic = Weights({name: shape for own in critics for name, shape in own.items()})
        self.weights = self.actor.named | self.critic.named
        self._actor_layers = list(self.actor.named.values())[:-1]
        self.moments = {
            index: Moments(1, part.width, scale_free=True)
            for index, part in enumerate(self._parts)
            if part.kind == "vector"
        }
        self.reward_moments = Moments(1, 1, scale_free=True)  # Of the rewards' sizes.
        self._draw_weights(stream(recipe.settings.seed, "first weights"))
        self.target = self.critic.values.copy()

    def _draw_weights(self, rng: np.random.Generator) -> None:
        for name, array in self.weights.items():
            if array.ndim == 2:
                gain = _OUTPUT_GAIN if name.endswith(f".{self.depth - 1}.weight") else 1
                array[:] = gain * rng.standard_normal(array.shape) / math.sqrt(array.shape[1])
        spread = math.atanh((_FIRST_LOG_STD - LOG_STD_MIDDLE) / LOG_STD_RADIUS)
        self._actor_layers[-1][self.action_width :] = spread
        self.weights[LOG_TEMPERATURE][...] = math.log(_FIRST_TEMPERATURE)

    def encode(self, observations: Observations) -> Array:
        """Take [batch, ...] for each part, and return [batch, features]."""
        pieces = []
        for index, (part, seen) in enumerate(zip(self._parts, observations, strict=True)):
            values = seen.reshape(len(seen), -1)
            if part.kind == "vector":
                values = values - self.moments[index].origin
                values *= self.moments[index].scale
                values.clip(-CLIP, CLIP, out=values)
            elif part.kind == "discrete":
                choices = part.choices()
                offsets = (np.cumsum([0, *choices[:-1]]) - part.bounds()[0]).astype(np.int64)
                places, values = values + offsets, np.zeros((len(seen), sum(choices)), np.float32)
                np.put_along_axis(values, places, 1, axis=1)
            pieces.append(values)
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def choose(self, observations: Observations, noise: Array | None) -> Array:
        """Return actions in [-1, 1]: sampled with this normal noise, or else the most likely."""
        layers, values = self._actor_layers, self.encode(observations)
        for index in range(0, len(layers), 2):
            values = (np.maximum(values, 0) if index else values) @ layers[index].T
            values += layers[index + 1]
        if not math.isfinite(values.sum()):
            raise diverged()
        mean, spread = values[:, : self.action_width], values[:, self.action_width :]
        if noise is not None:
            mean = mean + np.exp(LOG_STD_MIDDLE + LOG_STD_RADIUS * np.tanh(spread)) * noise
        return np.tanh(mean)

    def arrays(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._state().items()}

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        state = self._state()
        found, expected = ({(n, a.shape) for n, a in each.items()} for each in (arrays, state))
        if wrong := sorted({name for name, _ in found ^ expected}):
            raise misfit(f"These are missing, unknown or of another shape: {', '.join(wrong)}")
        for name, array in state.items():
            array[...] = arrays[name]
        for moments in self.moments.values():
            moments.rescale()

    def optimiser_arrays(self) -> dict[str, Array]:
        return {
            name: np.concatenate([getattr(w, name)[: w.size] for w in (self.actor, self.critic)])
            for name in ("mean", "square")
        } | {
            "steps": np.array(self.critic.steps[0]),
            "target": self.target[: self.critic.size].copy(),
        }

    def load_optimiser(self, arrays: Mapping[str, Array]) -> None:
        for name in ("mean", "square"):
            getattr(self.actor, name)[: self.actor.size] = arrays[name][: self.actor.size]
            getattr(self.critic, name)[: self.critic.size] = arrays[name][self.actor.size :]
        self.critic.steps[:], self.actor.steps[:] = arrays["steps"], arrays["steps"] // POLICY_DELAY
        # An exported agent brings its critics, but no average of them.
        latest = self.critic.values[: self.critic.size]
        self.target[: self.critic.size] = arrays["target"] if arrays["steps"] else latest

    def _state(self) -> dict[str, Array]:
        named = {f"encoder.parts.{index}.moments": own for index, own in self.moments.items()}
        return self.weights | {
            f"{prefix}.{name}": getattr(moments, name)[0, ...]
            for prefix, moments in (named | {"reward_moments": self.reward_moments}).items()
            for name in ("count", "mean", "variance")
        }


class SacPolicy:
    def __init__(self, recipe: EnvRecipe, networks: Sequence[Mapping[str, Array]]) -> None:
        self.agents, self.networks = len(networks), [SacNetwork(recipe) for _ in networks]
        for network, arrays in zip(self.networks, networks, strict=True):
            network.load_arrays(arrays)

    def act(
        self, observations: Observations, masks: Array | None, memories: Array,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Array]:  # fmt: skip
        shape = memories.shape[1], self.networks[0].action_width
        noise = None if rng is None else rng.standard_normal(shape, np.float32)
        actions = [
            network.choose([part[agent] for part in observations], noise)
            for agent, network in enumerate(self.networks)
        ]
        return np.stack(actions), memories
