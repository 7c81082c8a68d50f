"""The networks of a group of agents, as NumPy arrays under the names that PyTorch gives them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinlore.base.native.records import ABSENT, Packed
from kinlore.base.tensors import Array
from kinlore.envs.actions import Actions
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import Observations, allocate
from kinlore.learn.kernels.layout import Layout, aligned
from kinlore.learn.kernels.moments import Moments
from kinlore.learn.kernels.native import kernels
from kinlore.learn.kernels.records import CHUNK, POLICY, VALUE, Inference, Net, Observed, Steps
from kinlore.learn.policy import action_noise, diverged, misfit

# Of a kernel's call, after which the unit shows life. A slow core takes a tenth of a second.
MOST_MULTIPLICATIONS = 2**29
_FIELDS = {np.dtype(name): name for name in Observed._fields}


class FusedNetwork:
    """Perceptrons on vectors, discrete values, text and grids. All weights begin at 0."""

    def __init__(self, recipe: EnvRecipe, agents: int) -> None:
        self.recipe, self.agents, self.kernels = recipe, agents, kernels()
        self.actions, self.layout = Actions(recipe.facts.action), Layout(recipe)
        self.weights = aligned(agents, self.layout.size)
        self.return_moments = Moments(agents, 1)
        self._moments = {
            index: Moments(agents, part.width, scale_free=part.scale_free)
            for index, part in enumerate(recipe.facts.parts)
            if part.kind == "vector"
        }
        net = self.layout.net()
        self.nets: Any = Packed(*(self._net_of(agent, net) for agent in range(agents)))
        self._acting: Acting | None = None

    def act(
        self,
        observations: Observations,
        masks: Array | None,
        memories: Array,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Array]:
        count = memories.shape[1]
        if self._acting is None or self._acting.copies != count:
            self._acting = Acting(self, 1, count, POLICY)
        self._acting.noise[:] = 0 if rng is None else action_noise(self.actions, rng, count)
        return self._acting.act(0, observations, masks).copy(), memories

    def values(self, observations: Observations) -> Array:
        """Take [agents, batch, ...], and return [agents, batch]."""
        values: Array = np.empty(observations[0].shape[:2], np.float32)
        steps = Steps(_observed(observations), values=values)
        job = Packed(Inference(self.nets, self.agents, values.shape[1], steps, VALUE, ABSENT))
        self.infer(job, 0, values.shape[1])
        return values

    def infer(self, job: Packed, first: int, last: int) -> None:
        most = max(CHUNK, MOST_MULTIPLICATIONS // self.weights.size)
        for start in range(first, last, most):
            if start > first:
                self.recipe.pulse()
            if not self.kernels["infer"](job.address, start, min(start + most, last)):
                raise diverged()

    def steps_per_call(self, copies: int) -> int:
        """Return how often one call of a kernel may act for so many copies of each agent."""
        return MOST_MULTIPLICATIONS // (copies * self.weights.size)

    def update_statistics(self, observations: Observations) -> None:
        for index, moments in self._moments.items():
            moments.update(observations[index].reshape(self.agents, -1, moments.mean.shape[1]))

    def lacks_statistics(self) -> bool:
        """Whether an agent has seen nothing yet, and so cannot scale what it sees."""
        is_blank = any(not moments.count.all() for moments in self._moments.values())
        return is_blank and all(part.scale_free for part in self.recipe.facts.parts)

    def statistics(self) -> dict[str, Array]:
        """Return the arrays themselves. Whoever writes to them must then call `rescale`."""
        named = {f"encoder.parts.{index}.moments": own for index, own in self._moments.items()}
        return {
            f"{prefix}.{name}": getattr(moments, name)
            for prefix, moments in (named | {"return_moments": self.return_moments}).items()
            for name in ("count", "mean", "variance")
        }

    def rescale(self) -> None:
        for moments in self._moments.values():
            moments.rescale()

    def arrays(self) -> list[dict[str, Array]]:
        """Return each agent's weights and statistics."""
        return [
            {name: weights[places] for name, places in self.layout.places.items()}
            | {name: np.array(array[agent]) for name, array in self.statistics().items()}
            for agent, weights in enumerate(self.weights)
        ]

    def load_arrays(self, agents: Sequence[Mapping[str, Array]]) -> None:
        statistics, places = self.statistics(), self.layout.places
        expected = {(name, array.shape[1:]) for name, array in statistics.items()}
        expected |= {(name, own.shape) for name, own in places.items()}
        for agent, arrays in enumerate(agents):
            found = {(name, array.shape) for name, array in arrays.items()}
            if wrong := sorted({name for name, _ in found ^ expected}):
                raise misfit(f"These are missing, unknown or of another shape: {', '.join(wrong)}")
            for name, array in statistics.items():
                array[agent] = arrays[name]
            for name, own in places.items():
                self.weights[agent, own] = arrays[name]
        self.rescale()

    def _net_of(self, agent: int, net: Net) -> Net:
        inputs = list(net.inputs)
        for index, own in self._moments.items():
            inputs[index] = inputs[index]._replace(mean=own.origin[agent], scale=own.scale[agent])
        return net._replace(weights=self.weights[agent], inputs=inputs)


class Acting:
    """The steps of a rollout, which acting fills in. Arrays are [agents, steps, copies, ...]."""

    def __init__(self, network: FusedNetwork, steps: int, copies: int, wanted: int) -> None:
        self._network, self.steps, self.copies = network, steps, copies
        facts = network.recipe.facts
        shape, width = (network.agents, steps, copies), network.layout.policy_width
        self.observations = [
            np.empty((*shape, *part.shape[1:]), part.dtype) for part in allocate(facts.parts, 0)
        ]
        self.masks = np.empty((*shape, width), bool) if facts.masks else None
        dtype = np.float32 if facts.action.continuous else np.int64
        self.actions = np.empty((*shape, facts.action.width), dtype)
        self.noise = np.empty((*shape, width), np.float32)
        self.log_probs, self.values, self.advantages, self.returns = np.empty(
            (4, *shape), np.float32
        )
        taken = as_steps(self.observations, self.masks, self.actions)
        taken = taken._replace(log_probs=self.log_probs, values=self.values)
        self.job = Inference(
            network.nets, network.agents, steps * copies, taken, wanted, self.noise
        )
        self._packed = Packed(self.job)

    @functools.cached_property
    def samples(self) -> list[Steps]:
        """Each agent's steps, for learning."""
        return [
            as_steps(self.observations, self.masks, self.actions, a)._replace(
                log_probs=self.log_probs[a], advantages=self.advantages[a], returns=self.returns[a]
            )
            for a in range(self._network.agents)
        ]

    @functools.cached_property
    def _valuing(self) -> Packed:
        return Packed(self.job._replace(wanted=VALUE))

    def value_all(self) -> None:
        self._network.infer(self._valuing, 0, self.steps * self.copies)

    def act(self, step: int, observations: Observations, masks: Array | None) -> Array:
        """Each is [agents, copies, ...], and so is the result."""
        for stored, part in zip(self.observations, observations, strict=True):
            stored[:, step] = part
        if self.masks is not None:
            self.masks[:, step] = masks
        self._network.infer(self._packed, step * self.copies, (step + 1) * self.copies)
        return self.actions[:, step]


def as_steps(
    observations: Observations, masks: Array | None, actions: Array, some: int | slice = slice(None)
) -> Steps:
    observations, actions = [part[some] for part in observations], actions[some]
    flags = ABSENT if masks is None else masks[some].view(np.uint8)
    indices, reals = (ABSENT, actions) if actions.dtype.kind == "f" else (actions, ABSENT)
    return Steps(_observed(observations), flags, indices, reals)


def _observed(observations: Observations) -> list[Observed]:
    return [Observed(**{_FIELDS[part.dtype]: np.ascontiguousarray(part)}) for part in observations]
