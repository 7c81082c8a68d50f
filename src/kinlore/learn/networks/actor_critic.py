"""The networks of a group of agents: encoder, hidden layers, policy, value and normalisers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.tensors import Array
from kinlore.envs.actions import Actions
from kinlore.envs.batch import EnvRecipe
from kinlore.learn.constants import POLICY_GAIN, VALUE_GAINS
from kinlore.learn.networks.encoders import BuiltInEncoder, UserEncoder, examples
from kinlore.learn.networks.heads import CategoricalHead, GaussianHead
from kinlore.learn.networks.layers import Hidden, Linear
from kinlore.learn.networks.normalise import RunningMoments
from kinlore.learn.networks.recurrent import Memory, RecurrentState
from kinlore.learn.networks.rnd import Novelty
from kinlore.learn.policy import action_noise, diverged, misfit
from kinlore.learn.transfer import download

INFERENCE_BATCH = 1024
_USERS_OWN = "encoder.module."  # These tensors alone have no axis for the agent.


class NetworkOutput(NamedTuple):
    outputs: Tensor  # [agents, width, batch]: the action distribution's inputs.
    values: Tensor  # [agents, 1 or 2, batch]: of rewards, then of novelty.
    memories: Tensor  # After each step.


class Network(nn.Module):
    def __init__(self, recipe: EnvRecipe) -> None:
        super().__init__()
        learner, parts = recipe.settings.learner, recipe.facts.parts
        shape = learner.network
        self.agents = 1
        self.precision = torch.float32  # Of the encoder's and hidden layers' products.
        self.actions = Actions(recipe.facts.action)
        self.encoder = (
            UserEncoder(parts, shape.encoder, recipe.source)
            if shape.encoder
            else BuiltInEncoder(parts)
        )
        self.eval()
        with torch.no_grad():
            features = self.encoder(examples(parts)).shape[2]
        widths, self._memory_width = [features + shape.memory, *shape.hidden], shape.memory
        self.memory = Memory(features, shape.memory) if shape.memory else None
        self.novelty = Novelty(parts) if learner.novelty.enabled else None

        self.hidden = Hidden(widths, shape.activation)
        self.value_hidden = None if shape.shared else Hidden(widths, shape.activation)
        self.head = (
            GaussianHead(self.actions, learner.log_std)
            if recipe.facts.action.continuous
            else CategoricalHead(self.actions)
        )
        self.noise_correlation = learner.noise_correlation
        self.policy = Linear(widths[-1], self.head.width, POLICY_GAIN)
        self.value = Linear(
            widths[-1], 2 if self.novelty else 1, VALUE_GAINS[learner.scale_rewards]
        )
        self.return_moments = RunningMoments(1)

    @property
    def device(self) -> torch.device:
        return self.policy.weight.device

    def forward(self, observations: Sequence[Tensor], recurrent: RecurrentState) -> NetworkOutput:
        features, memories = self.features(observations, recurrent)
        hidden = for_value = self._through(self.hidden, features)
        if self.value_hidden is not None:
            for_value = self._through(self.value_hidden, features)
        return NetworkOutput(self.policy.forward(hidden), self.value.forward(for_value), memories)

    def policy_outputs(
        self, observations: Sequence[Tensor], recurrent: RecurrentState
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """As `forward`, but values that need layers of their own are left for one large batch."""
        if self.value_hidden is None:
            return self.forward(observations, recurrent)
        features, memories = self.features(observations, recurrent)
        return self.policy.forward(self._through(self.hidden, features)), None, memories

    def values(self, observations: Sequence[Tensor], recurrent: RecurrentState) -> Tensor:
        layers = self.hidden if self.value_hidden is None else self.value_hidden
        return self.value.forward(self._through(layers, self.features(observations, recurrent)[0]))

    def features(
        self, observations: Sequence[Tensor], recurrent: RecurrentState
    ) -> tuple[Tensor, Tensor]:
        """Return what the hidden layers take, and the memory after each step."""
        with self._mixed():
            features = self.encoder.forward(observations)
        if self.memory is None:
            return features.mT, recurrent.memories
        memories = self.memory(features.float(), recurrent)
        # The features also pass around the GRU, so memory does not slow what needs none.
        return torch.cat([features, memories], dim=2).mT, memories

    def blank_memories(self, count: int) -> Tensor:
        """Return memories for the start of an episode. Without a GRU they have no width."""
        return torch.zeros(self.agents, count, self._memory_width, device=self.device)

    def act(
        self, observations: list[Array], masks: Array | None, memories: Array,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Array]:  # fmt: skip
        def own(array: Array | None) -> Any:
            return None if array is None else torch.from_numpy(array)

        noise = None if rng is None else action_noise(self.actions, rng, 1, memories.shape[1])
        with torch.inference_mode():
            outputs, _, after = self.policy_outputs(
                list(map(own, observations)), RecurrentState(own(memories))
            )
            actions = self.head.choose(outputs, own(masks), own(noise))
        if not np.isfinite(outputs.numpy()).all():
            raise diverged()
        return actions.numpy(), after.numpy()

    def arrays(self) -> list[dict[str, Array]]:
        """Return each agent's weights and statistics."""
        state = {name: download(tensor) for name, tensor in self.state_dict().items()}
        state |= {name: state[name][..., 0] for name in self._columns()}
        return [
            {n: np.array(a if n.startswith(_USERS_OWN) else a[agent]) for n, a in state.items()}
            for agent in range(self.agents)
        ]

    def load_arrays(self, agents: Sequence[Mapping[str, Array]]) -> None:
        try:
            state = {
                name: first if name.startswith(_USERS_OWN) else np.stack([a[name] for a in agents])
                for name, first in agents[0].items()
            }
            state |= {name: state[name][..., None] for name in self._columns()}
            self.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
        except (RuntimeError, KeyError, ValueError) as error:
            raise misfit(error) from None

    def statistics(self) -> dict[str, Array]:
        """On the CPU, return the arrays themselves."""
        kept = self.state_dict()
        return {name: download(buffer) for name, buffer in self.named_buffers() if name in kept}

    def _columns(self) -> list[str]:
        """Return the biases that are columns here, and plain vectors in a checkpoint."""
        return [f"{name}.bias" for name, each in self.named_modules() if isinstance(each, Linear)]

    def _through(self, layers: Hidden, features: Tensor) -> Tensor:
        with self._mixed():
            return layers.forward(features).float()

    def _mixed(self) -> AbstractContextManager[Any]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.precision)


def build_network(recipe: EnvRecipe, seed: int, agents: int = 1) -> Network:
    """Every agent gets the same weights. A network with a user's encoder serves only one."""
    # Loading an agent must not disturb the random stream of the caller's own program.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(recipe)
    for tensor in network.state_dict(keep_vars=True).values() if agents > 1 else ():
        tensor.data = tensor.data.repeat_interleave(agents, dim=0)
    network.agents = agents
    return network


def use_one_thread() -> None:
    """A slot is one core, and the order of a threaded sum would change results."""
    torch.set_num_threads(1)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For a caller's own process. On a busy machine, threads wait far longer than they work."""
    usual = torch.get_num_threads()
    use_one_thread()
    try:
        yield
    finally:
        torch.set_num_threads(usual)
