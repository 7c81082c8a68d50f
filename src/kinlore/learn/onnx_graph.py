"""An agent's policy as an ONNX model: from raw observations to what the environment takes."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from kinlore.base.errors import InputError
from kinlore.base.tensors import Array
from kinlore.envs.actions import Actions
from kinlore.envs.batch import EnvRecipe
from kinlore.learn.algorithms import torch_sac
from kinlore.learn.networks.actor_critic import build_network, on_one_thread
from kinlore.learn.networks.encoders import BuiltInEncoder, examples
from kinlore.learn.networks.recurrent import RecurrentState

_OPSET = 20


class _ActorCritic(nn.Module):
    """Takes and gives [agents, batch, ...]. Actions are in the policy's terms."""

    def __init__(self, recipe: EnvRecipe, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self.network = build_network(recipe, seed=0)
        self.network.load_arrays([arrays])

    def forward(
        self, observations: list[Tensor], masks: Tensor | None, memories: Tensor,
        noise: Tensor | None,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        outputs, _, after = self.network.policy_outputs(observations, RecurrentState(memories))
        return self.network.head.choose(outputs, masks, noise), after


class _SacActor(nn.Module):
    def __init__(self, recipe: EnvRecipe, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self.encoder = BuiltInEncoder(recipe.facts.parts)
        own = {name: arrays[f"encoder.{name}"] for name in self.encoder.state_dict()}
        self.encoder.load_state_dict({name: torch.tensor(a[None]) for name, a in own.items()})
        self._weights = {n: torch.tensor(a) for n, a in arrays.items() if n.startswith("actor.")}
        self._depth = len(recipe.settings.learner.network.hidden) + 1

    def forward(
        self, observations: list[Tensor], masks: None, memories: None, noise: Tensor | None
    ) -> tuple[Tensor, None]:
        features = self.encoder(observations)[0]
        own_noise = torch.zeros(()) if noise is None else noise[0]
        return torch_sac.act(self._weights, self._depth, features, own_noise)[0][None], None


class _Exported(nn.Module):
    def __init__(self, policy: nn.Module, actions: Actions, names: Sequence[str]) -> None:
        super().__init__()
        self.policy, self._space, self._names = policy, actions.space, names
        terms = (actions.centre, actions.radius, *actions.space.bounds())
        self._centre, self._radius, self._low, self._high = map(torch.tensor, terms)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        given = {name: each[None] for name, each in zip(self._names, inputs, strict=True)}
        masks, memories, noise = (given.pop(name, None) for name in ("mask", "memory", "noise"))
        chosen, after = self.policy(list(given.values()), masks, memories, noise)
        actions = self._executed(chosen[0]).reshape(inputs[0].shape[0], *self._space.shape)
        return (actions,) if memories is None else (actions, after[0])

    def _executed(self, chosen: Tensor) -> Tensor:
        """As `Actions.to_executed`."""
        dtype = getattr(torch, self._space.dtype)
        if not self._space.continuous:
            return (chosen + self._low.long()).to(dtype)
        values = (self._centre + self._radius * chosen).maximum(self._low).minimum(self._high)
        return (values if dtype.is_floating_point else values.round()).to(dtype)


def to_onnx(
    recipe: EnvRecipe,
    arrays: Mapping[str, Array],
    names: Sequence[str],
    notes: dict[str, str],
    *,
    sampled: bool,
) -> onnx.ModelProto:
    """`names` are those of the observation's parts, and `notes` become the model's metadata.

    If `sampled`, it takes what `action_noise` draws. Otherwise it gives the likeliest action.
    """
    actions, memory = Actions(recipe.facts.action), recipe.settings.learner.network.memory
    parts = [part[0] for part in examples(recipe.facts.parts)]
    inputs, size = dict(zip(names, parts, strict=True)), len(parts[0])
    width = sum(actions.choices) or actions.space.width
    if recipe.facts.masks:
        inputs["mask"] = torch.ones(size, width, dtype=torch.bool)
    if memory:
        inputs["memory"] = torch.zeros(size, memory)
    if sampled:
        inputs["noise"] = torch.zeros(size, width)
    policy = _SacActor if recipe.settings.learner.traits.off_policy else _ActorCritic
    module = _Exported(policy(recipe, arrays), actions, list(inputs))
    try:
        model = _traced(module, inputs, ["action", "next_memory"][: 1 + bool(memory)])
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot write this network as ONNX: {cause}") from None
    _strip_traces(model.graph)
    model.producer_name, model.producer_version = "kinlore", ""
    onnx.helper.set_model_props(model, notes)
    return model


def _traced(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    module.eval().requires_grad_(False)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the packages that it lacks.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), on_one_thread():
        program = torch.onnx.export(
            module, ([*inputs.values()],), input_names=list(inputs), output_names=outputs,
            dynamic_shapes=([{0: "batch"} for _ in inputs],), opset_version=_OPSET, verbose=False,
        )  # fmt: skip
    assert program is not None
    return program.model_proto


def _strip_traces(graph: onnx.GraphProto) -> None:
    """PyTorch notes each node's source lines, with this computer's folders."""
    for each in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            _strip_traces(attribute.g)
