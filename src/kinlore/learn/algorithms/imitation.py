"""Corpus steps in a form that a minibatch can take."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import Trace, replay
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.registry import open_for_episodes
from kinlore.learn.algorithms.equations import discounted_returns
from kinlore.learn.algorithms.minibatches import Samples
from kinlore.learn.algorithms.sequences import Sequences
from kinlore.learn.networks.actor_critic import INFERENCE_BATCH, Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.transfer import padded, pick, upload

Replays = list[tuple[Discovery, Trace]]  # Discoveries, with the observations that replay gave.


def replay_corpus(recipe: EnvRecipe, discoveries: Sequence[Discovery]) -> tuple[Replays, int]:
    """Replay discoveries for their observations. Also return the steps that this took."""
    with open_for_episodes(recipe, len(discoveries)) as env:
        pairs = zip(discoveries, replay(env, discoveries, _watch), strict=True)
    return [(d, trace) for d, trace in pairs if not trace.objection(d, env)], env.steps_taken


class Demonstrations:
    """What a group imitates. Agents that are given the same list share its observations."""

    def __init__(
        self, recipe: EnvRecipe, network: Network, replays: Sequence[Replays], gammas: list[float]
    ) -> None:
        device, parts = network.device, len(recipe.facts.parts)
        distinct = {id(own): own for own in replays}
        pairs = [pair for own in distinct.values() for pair in own]
        traces = [trace for _, trace in pairs]
        lengths = np.array([len(trace.rewards) for trace in traces])
        # Each agent's episodes, as indices of `traces`, and its steps, as rows of observations.
        ends = dict(zip(distinct, np.cumsum(list(map(len, distinct.values()))), strict=True))
        episodes = [np.arange(ends[id(own)] - len(own), ends[id(own)]) for own in replays]
        episode_of = np.repeat(np.arange(len(traces)), lengths)
        steps = [np.flatnonzero(np.isin(episode_of, own)) for own in episodes]
        firsts = [np.diff(episode_of[own], prepend=-1) > 0 for own in steps]

        columns = [
            upload(np.concatenate([trace.watched[column][:-1] for trace in traces]), device)
            for column in range(len(traces[0].watched))
        ]
        clip = np.sign if recipe.settings.learner.clip_rewards else np.asarray
        owned = [(t, gamma) for own, gamma in zip(replays, gammas, strict=True) for _, t in own]
        returns = np.concatenate([discounted_returns(clip(t.rewards), g) for t, g in owned])
        executed = np.concatenate([discovery.actions for discovery, _ in pairs])
        counts = np.array(list(map(len, steps)))
        self._samples = Samples(
            observations=columns[:parts],
            masks=columns[parts] if recipe.facts.masks else None,
            memories=network.blank_memories(1)[0].expand(counts.sum(), -1),
            actions=upload(network.actions.to_policy(executed), device),
            targets=upload(returns.astype(np.float32)[:, None], device),
            counts=counts,
            sequences=None,
            seen=np.concatenate(steps),
        )
        owners = np.repeat(np.arange(len(replays)), counts)
        self._owners = upload(owners, device)

        # A discovery that did not terminate is also worth the state where it stops.
        discounts = np.concatenate(
            [g ** np.arange(len(t.rewards), 0, -1) * (not t.terminated) for t, g in owned]
        )
        self._last_discounts = upload(discounts.astype(np.float32), device)
        self._all_terminated = not discounts.any()
        self._episodes = upload(np.concatenate([own.cumsum() - 1 for own in firsts]), device)
        self._last_observations = [
            upload(
                np.stack([trace.watched[part][-1] for trace in traces])[padded(episodes)], device
            )
            for part in range(parts)
        ]
        self._last_memories = network.blank_memories(max(map(len, episodes)))
        if network.memory:
            self._remember(network, steps, firsts, recipe.pulse)

    def samples(self, scales: Tensor, value: Callable[[list[Tensor], Tensor], Tensor]) -> Samples:
        """Return the steps, with their returns scaled as each agent now scales its rewards."""
        returns = self._samples.targets[:, 0] / scales[self._owners]
        if not self._all_terminated:
            values = value(self._last_observations, self._last_memories)
            returns += self._last_discounts * values[self._owners, self._episodes, 0]
        return replace(self._samples, targets=returns.unsqueeze(1))

    def _remember(
        self, network: Network, steps: list[Array], firsts: list[Array], pulse: Callable[[], None]
    ) -> None:
        """Note what the network remembers now. An episode's first sequence needs none of it."""
        device, rows, begins = network.device, padded(steps), padded(firsts).astype(bool)
        after = network.blank_memories(rows.shape[1])
        goes_on = upload(~begins, device).unsqueeze(2)
        for start in range(0, rows.shape[1], INFERENCE_BATCH):
            chunk = slice(start, start + INFERENCE_BATCH)
            recurrent = RecurrentState(torch.zeros_like(after[:, chunk]), begins[:, chunk].copy())
            recurrent.memories[:, 0] = after[:, start - 1] * goes_on[:, start]
            recurrent.firsts[:, 0] = True  # type: ignore[index]
            seen = [pick(p, upload(rows[:, chunk], device)) for p in self._samples.observations]
            with torch.no_grad():
                after[:, chunk] = network.features(seen, recurrent)[1]
            pulse()
        before = after.roll(1, dims=1) * goes_on
        self._samples = replace(
            self._samples,
            memories=torch.cat([m[: len(own)] for m, own in zip(before, steps, strict=True)]),
            sequences=[Sequences(np.arange(len(own)), own) if len(own) else None for own in firsts],
        )
        lasts = upload(padded([np.flatnonzero(np.roll(own, -1)) for own in firsts]), device)
        self._last_memories = after.gather(1, lasts.unsqueeze(2).expand_as(self._last_memories))


def _watch(env: BatchEnv, rows: Array) -> list[Array]:
    return [array[rows] for array in (*env.observations, env.masks) if array is not None]
