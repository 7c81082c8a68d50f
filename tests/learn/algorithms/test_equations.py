import copy
import threading

import numpy as np
import torch
from support import recipe_for
from torch import distributions

from kinlore.config.environment import Part
from kinlore.envs.actions import Actions
from kinlore.learn.algorithms import equations
from kinlore.learn.algorithms.adam import AdamState, FlatAdam
from kinlore.learn.algorithms.demonstrations import discounted_returns
from kinlore.learn.networks.cnn import BoardEncoder
from kinlore.learn.networks.encoders import GridEncoder
from kinlore.learn.networks.heads import CategoricalHead, GaussianHead
from kinlore.learn.networks.layers import Linear
from kinlore.learn.networks.normalise import RunningMoments
from kinlore.learn.networks.recurrent import Memory, RecurrentState
from kinlore.learn.policy import action_noise


def test_truncation_bootstraps_from_the_last_observation_and_termination_does_not():
    # Columns: terminated at step 1; truncated at step 1; never ended.
    terminated = torch.tensor([[[0, 0, 0], [1, 0, 0], [0, 0, 0]]]).bool()
    ended = torch.tensor([[[0, 0, 0], [1, 1, 0], [0, 0, 0]]]).bool()
    next_values, ones = torch.tensor([[[2.0] * 3, [10, 10, 2], [2] * 3]]), torch.ones(1, 3, 3)
    result = equations.advantages(
        ones, 2 * ones, next_values, terminated, ended, gamma=0.5, gae_lambda=0.5
    )
    assert result.tolist() == [[[-0.25, 1, 0], [-1, 4, 0], [0, 0, 0]]]


def test_discounted_returns():
    assert discounted_returns(np.array([1.0, 0, 4]), 0.5).tolist() == [2, 2, 4]


def test_the_clipped_gain_is_that_of_the_paper():
    log_ratios, advantages = torch.randn(2, 500).unbind()
    ratios = log_ratios.requires_grad_().exp()
    expected = torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)
    gains = equations.clipped_gains(log_ratios, advantages, equations.ceilings(advantages, 0.2))
    torch.testing.assert_close(gains, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), log_ratios) for x in (gains, expected))
    )


def test_flat_adam_is_a_stock_adamw_for_each_agent():
    ours, inputs = Linear(3, 2), torch.randn(8, 3)
    theirs = [torch.nn.Linear(3, 2) for _ in range(2)]
    ours.weight.data = torch.stack([layer.weight.data for layer in theirs])
    ours.bias.data = torch.stack([layer.bias.data[:, None] for layer in theirs])
    ours.agents, ours.precision = 2, torch.float32
    rates, norms, decays = [0.01, 0.03], [0.5, 100.0], [0.0, 0.3]
    flat = FlatAdam(ours, *torch.tensor([rates, norms, decays])[..., None])
    for _ in range(20):
        flat.step(ours(inputs.T.expand(2, 3, 8)).square().flatten(1), flat.count_step())
    for agent, layer in enumerate(theirs):
        stock = torch.optim.AdamW(
            layer.parameters(), rates[agent], eps=1e-5, weight_decay=decays[agent]
        )
        for _ in range(20):
            stock.zero_grad()
            layer(inputs).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(layer.parameters(), norms[agent])
            stock.step()
        torch.testing.assert_close(ours.weight[agent], layer.weight)


def test_the_memory_is_a_stock_gru_over_each_run():
    memory, stock = Memory(3, 4), torch.nn.GRU(4, 4)
    stock.load_state_dict({name: tensor[0] for name, tensor in memory.gru.state_dict().items()})
    features, before = torch.randn(1, 7, 3), torch.randn(1, 7, 4)
    ours = memory(features, RecurrentState(before, np.array([[1, 0, 1, 0, 0, 0, 1]], bool)))[0]
    inputs = memory.inputs(features.mT).relu().mT[0]
    for run in (slice(0, 2), slice(2, 6), slice(6, 7)):
        torch.testing.assert_close(ours[run], stock(inputs[run], before[:, run.start])[0])


def test_running_moments_equal_those_of_all_the_data():
    data, moments = torch.randn(1, 100, 3) * 5 + 1000, RunningMoments(3)
    for batch in data.split([1, 30, 69], dim=1):
        moments.update(batch)
    torch.testing.assert_close(moments.mean, data.mean(1))
    torch.testing.assert_close(moments.variance, data.var(1, correction=0), rtol=1e-3, atol=0)


def test_the_categorical_head_matches_torch_under_a_mask():
    head = CategoricalHead(actions := Actions(recipe_for("toy_envs:Masked-v0").facts.action))
    logits = torch.tensor([[[0.3, 2, -1, 0, 1, 5, -0.5]]])
    mask = torch.tensor([[[1, 0, 1, 1, 1, 0, 1]]]).bool()
    first, second = (
        distributions.Categorical(logits=part)
        for part in logits.masked_fill(~mask, -torch.inf).split([3, 4], 2)
    )
    scores = head.score(logits.mT, mask, torch.tensor([[[2, 1]]]))
    torch.testing.assert_close(scores.log_probs, first.logits[..., 2] + second.logits[..., 1])
    torch.testing.assert_close(scores.entropy(), first.entropy() + second.entropy())
    noise = torch.from_numpy(action_noise(actions, np.random.default_rng(0), 1, 20_000))
    shares = head.choose(logits.mT, mask, noise)[0, :, 1].bincount() / 20_000
    torch.testing.assert_close(shares, second.probs[0, 0], atol=0.015, rtol=0)


def test_the_gaussian_head_matches_torch():
    head = GaussianHead(Actions(recipe_for("Pendulum-v1").facts.action), -0.5)
    means, actions = torch.randn(2, 1, 5, 1)
    normal = distributions.Normal(means, head.log_std.exp())
    scores = head.score(means.mT, None, actions)
    torch.testing.assert_close(scores.log_probs, normal.log_prob(actions).sum(2))
    torch.testing.assert_close(scores.entropy(), normal.entropy().sum(2))


def test_the_grid_embedding_has_the_gradient_of_plain_indexing():
    encoder, squares = GridEncoder(None), torch.randint(3, (1, 5, 7, 7, 3), dtype=torch.uint8)
    plain = (encoder.objects + encoder.colours)[0][squares.long().unbind(-1)].flatten(2)
    ours, expected = (
        torch.autograd.grad(x.sin().sum(), list(encoder.parameters()))
        for x in (encoder(squares), plain)
    )
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_a_board_of_small_codes_is_scaled_like_a_bright_image():
    part = Part(
        path=(), kind="image", space="Box", shape=(8, 8), dtype="uint8", low=(0,), high=(255,)
    )
    dim, board = BoardEncoder(part), torch.randint(4, (1, 2, 8, 8), dtype=torch.uint8)
    bright = copy.deepcopy(dim)
    dim.update_statistics(board)
    bright.update_statistics(board * 85)
    torch.testing.assert_close(dim(board), bright(board * 85))


def test_adam_stays_finite_while_another_process_writes_its_moments():
    weights, mean, square, gradient = torch.zeros(4, 1, 9000)
    state, done = AdamState(weights, mean, square, np.zeros((1, 1), np.int64)), threading.Event()

    def interfere():
        while not done.is_set():
            square.zero_().fill_(1e-3)

    other = threading.Thread(target=interfere)
    other.start()
    factors = state.count_step(np.ones((1, 1)), np.zeros((1, 1)))
    for _ in range(30_000):
        state.apply(gradient.zero_(), factors)
    done.set()
    other.join()
    assert weights.isfinite().all()
