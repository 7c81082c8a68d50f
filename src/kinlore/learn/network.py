"""An agent's network: encoder, hidden layers, policy and value, and its normalisers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.envs.actions import Actions
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import Observations, allocate
from kinlore.learn.encoders import BuiltInEncoder, UserEncoder
from kinlore.learn.heads import CategoricalHead, GaussianHead
from kinlore.learn.layers import initialise
from kinlore.learn.memory import Memory, Recall
from kinlore.learn.normalise import RunningMoments
from kinlore.learn.novelty import Novelty

INFERENCE_BATCH = 1024
_ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
}


def as_tensors(observations: Observations) -> list[Tensor]:
    return [torch.from_numpy(part) for part in observations]


class Network(nn.Module):
    def __init__(self, recipe: EnvRecipe) -> None:
        super().__init__()
        shape, parts = recipe.settings.learner.network, recipe.facts.parts
        self.actions = Actions(recipe.facts.action)
        self.encoder = (
            UserEncoder(parts, shape.encoder, recipe.source)
            if shape.encoder
            else BuiltInEncoder(parts)
        )
        self.eval()
        examples = allocate(parts, 3)
        for part, example in zip(parts, examples, strict=True):
            example[:] = np.clip(0, *part.bounds()).reshape(part.shape)
        with torch.no_grad():
            features = self.encoder(as_tensors(examples)).shape[1]
        widths, self._memory_width = [features + shape.memory, *shape.hidden], shape.memory
        self.memory = Memory(features, shape.memory) if shape.memory else None
        self.novelty = Novelty(parts) if recipe.settings.learner.novelty.enabled else None

        def hidden_layers() -> nn.Sequential:
            layers = nn.Sequential()
            for inputs, outputs in zip(widths, shape.hidden, strict=False):
                layers.extend(
                    [initialise(nn.Linear(inputs, outputs)), _ACTIVATIONS[shape.activation]()]
                )
            return layers

        self.hidden = hidden_layers()
        self.value_hidden = None if shape.shared else hidden_layers()
        head = GaussianHead if recipe.facts.action.continuous else CategoricalHead
        self.head = head(self.actions)
        self.policy = initialise(nn.Linear(widths[-1], self.head.width), gain=0.01)
        self.value = initialise(
            nn.Linear(widths[-1], 2 if self.novelty else 1),
            gain=1.0 if recipe.settings.learner.scale_rewards else 0.01,
        )
        self.return_moments = RunningMoments(1)

    def forward(self, observations: Sequence[Tensor], recall: Recall) -> tuple[Tensor, Tensor]:
        """Return the action distribution's inputs, and the value of rewards, then of novelty."""
        features, _ = self.perceive(observations, recall)
        hidden = self.hidden(features)
        value_hidden = hidden if self.value_hidden is None else self.value_hidden(features)
        return self.policy(hidden), self.value(value_hidden)

    def perceive(self, observations: Sequence[Tensor], recall: Recall) -> tuple[Tensor, Array]:
        """Return what the hidden layers take, and the memory after each step."""
        features = self.encoder(observations)
        if self.memory is None:
            return features, recall.memories
        memories = self.memory(features, recall)
        # The features also pass around the GRU, so memory does not slow what needs none.
        return torch.cat([features, memories], dim=1), memories.detach().numpy()

    def blank_memories(self, count: int) -> Array:
        """Return memories for the start of an episode. Without a GRU they have no width."""
        return np.zeros((count, self._memory_width), np.float32)

    def act(
        self,
        observations: Observations,
        masks: Array | None,
        memories: Array,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Array]:
        """Return actions in the policy's terms, and the new memories.

        Actions are sampled, or without `rng` the most likely.
        """
        with torch.inference_mode():
            features, memories = self.perceive(as_tensors(observations), Recall(memories))
            outputs = self.policy(self.hidden(features)).numpy()
        if not np.isfinite(outputs).all():
            raise diverged()
        return self.head.sample(outputs, masks, rng), memories

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        try:
            self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except RuntimeError as error:
            raise WorkError(
                f"The saved weights do not fit the network; has its code changed?\n{error}",
                "corrupt_file",
            ) from None


def build_network(recipe: EnvRecipe, seed: int) -> Network:
    # Loading an agent must not disturb the random stream of the caller's own program.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(recipe)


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


def diverged() -> WorkError:
    return WorkError(
        "Learning diverged: the network's numbers became NaN or infinite. Lower learner.lr, or "
        "check the size of the environment's rewards and observations.",
        "diverged",
    )
