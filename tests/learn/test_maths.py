import copy

import numpy as np
import pytest
import torch
from support import recipe_for
from torch import distributions

from kinlore.config.environment import Part
from kinlore.envs.actions import Actions
from kinlore.learn import maths
from kinlore.learn.adam import FlatAdam
from kinlore.learn.encoders import GridEncoder
from kinlore.learn.heads import CategoricalHead, GaussianHead
from kinlore.learn.images import BoardEncoder
from kinlore.learn.normalise import RunningMoments


def test_truncation_bootstraps_from_the_last_observation_and_termination_does_not():
    # Columns: terminated at step 1; truncated at step 1; never ended.
    terminated = np.array([[0, 0, 0], [1, 0, 0], [0, 0, 0]], bool)
    ended = np.array([[0, 0, 0], [1, 1, 0], [0, 0, 0]], bool)
    next_values = np.array([[2.0] * 3, [10, 10, 2], [2] * 3])
    result = maths.advantages(
        np.ones((3, 3)),
        np.full((3, 3), 2.0),
        next_values,
        terminated,
        ended,
        gamma=0.5,
        gae_lambda=0.5,
    )
    assert result.tolist() == [[-0.25, 1, 0], [-1, 4, 0], [0, 0, 0]]


def test_discounted_returns():
    assert maths.discounted_returns(np.array([1.0, 0, 4]), 0.5).tolist() == [2, 2, 4]


def test_clipping_caps_gains_but_not_losses():
    doubled = torch.tensor([2.0]).log()
    assert maths.clipped_policy_loss(doubled, torch.tensor([1.0]), 0.2) == pytest.approx(-1.2)
    assert maths.clipped_policy_loss(doubled, torch.tensor([-1.0]), 0.2) == pytest.approx(2)


def test_flat_adam_is_adam():
    ours, theirs, inputs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(8, 3)
    theirs.load_state_dict(ours.state_dict())
    flat, stock = FlatAdam(ours), torch.optim.Adam(theirs.parameters(), lr=0.01, eps=1e-5)
    for _ in range(20):
        flat.step(ours(inputs).square().sum(), lr=0.01, max_grad_norm=0.5)
        stock.zero_grad()
        theirs(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stock.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_running_moments_equal_those_of_all_the_data():
    data, moments = torch.randn(100, 3) * 5 + 1000, RunningMoments(3)
    for batch in data.split([1, 30, 69]):
        moments.update(batch)
    torch.testing.assert_close(moments.mean, data.mean(0))
    torch.testing.assert_close(moments.variance, data.var(0, correction=0), rtol=1e-3, atol=0)


def test_the_categorical_head_matches_torch_under_a_mask():
    head = CategoricalHead(Actions(recipe_for("toy_envs:Masked-v0").facts.action))
    logits, mask = (
        torch.tensor([[0.3, 2, -1, 0, 1, 5, -0.5]]),
        torch.tensor([[1, 0, 1, 1, 1, 0, 1]]).bool(),
    )
    first, second = (
        distributions.Categorical(logits=part)
        for part in logits.masked_fill(~mask, -torch.inf).split([3, 4], 1)
    )
    scores = head.score(logits, mask, torch.tensor([[2, 1]]))
    torch.testing.assert_close(scores.log_probs, first.logits[:, 2] + second.logits[:, 1])
    torch.testing.assert_close(scores.entropy, first.entropy() + second.entropy())
    samples = head.sample(logits.numpy().repeat(20_000, 0), mask.numpy(), np.random.default_rng(0))
    assert np.bincount(samples[:, 1]) / 20_000 == pytest.approx(second.probs[0].numpy(), abs=0.015)


def test_the_gaussian_head_matches_torch():
    head = GaussianHead(Actions(recipe_for("Pendulum-v1").facts.action))
    means, actions = torch.randn(2, 5, 1)
    normal, scores = (
        distributions.Normal(means, head.log_std.exp()),
        head.score(means, None, actions),
    )
    torch.testing.assert_close(scores.log_probs, normal.log_prob(actions).sum(1))
    torch.testing.assert_close(scores.entropy, normal.entropy().sum(1))


def test_the_grid_embedding_has_the_gradient_of_plain_indexing():
    encoder, squares = GridEncoder(None), torch.randint(3, (5, 7, 7, 3), dtype=torch.uint8)
    plain = (encoder.objects + encoder.colours)[squares.long().unbind(-1)].flatten(1)
    ours, expected = (
        torch.autograd.grad(x.sin().sum(), list(encoder.parameters()))
        for x in (encoder(squares), plain)
    )
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_a_board_of_small_codes_is_scaled_like_a_bright_image():
    part = Part(
        path=(), kind="image", space="Box", shape=(8, 8), dtype="uint8", low=(0,), high=(255,)
    )
    dim, board = BoardEncoder(part), torch.randint(4, (2, 8, 8), dtype=torch.uint8)
    bright = copy.deepcopy(dim)
    dim.update_statistics(board)
    bright.update_statistics(board * 85)
    torch.testing.assert_close(dim(board), bright(board * 85))
