"""SAC's update. `algorithms/torch_sac.py` has the same in a few lines, and is its reference."""

import math

from kinlore.base.native.jit import at, kernel
from kinlore.base.native.records import Floats
from kinlore.learn.kernels.records import STRIDE, Adam
from kinlore.learn.kernels.sac_records import (
    HUBER_WIDTH,
    LOG_STD_MIDDLE,
    LOG_STD_RADIUS,
    POLICY_DELAY,
    QUANTILES,
    Update,
)
from kinlore.learn.kernels.source.entry_points import step
from kinlore.learn.kernels.source.functions import exp, tanh
from kinlore.learn.kernels.source.sac_layers import (
    actor_backward,
    actor_forward,
    critic_back_to_actions,
    critic_backward,
    critic_forward,
    place,
)
from kinlore.learn.kernels.source.simd import LANES, absolute, load, log, splat, store, total, where

# The normal density's constant, and that of log(1 - tanh(u)^2) = log 4 - 2|u| - 2 log(1 + e^-2|u|).
_LOG_PROB_OFFSET = math.log(2 * math.pi) / 2 + math.log(4)


@kernel
def _to_rows(job: Update, given: Floats, number: int, width: int, rows: Floats) -> None:
    for sample in range(job.samples):
        own, column = at(given, (number * job.samples + sample) * width), place(job, 0, sample)
        for n in range(width):
            rows[column + n * STRIDE] = own[n]


@kernel
def _quantile_row(job: Update, critic: int) -> int:
    return job.critic_layers[(critic + 1) * job.depth - 1].target


@kernel
def _sample_actions(job: Update) -> None:
    """The noise waits in the same rows of `normalised` as the actions have in `activations`."""
    head, values = job.actor_layers[job.depth - 1].target, at(job.activations, job.half)
    for sample in range(0, job.samples, LANES):
        log_prob = splat(0)
        for n in range(job.action_width):
            own = place(job, job.features + n, sample)
            squashed = tanh(load(values, place(job, head + job.action_width + n, sample)))
            log_std, noise = LOG_STD_MIDDLE + LOG_STD_RADIUS * squashed, load(job.normalised, own)
            unbounded = load(values, place(job, head + n, sample)) + exp(log_std) * noise
            store(values, own, tanh(unbounded))
            twice = 2 * absolute(unbounded)
            log_prob += twice + 2 * log(1 + exp(0 - twice))
            log_prob -= 0.5 * noise * noise + log_std + _LOG_PROB_OFFSET
        store(job.log_probs, sample, log_prob)


@kernel
def _targets(job: Update, number: int, sample: int, temperature: float) -> None:
    """Work out the `atoms` of one vector of samples, with those that are dropped last."""
    count, own = job.critics * QUANTILES, number * job.samples + sample
    atoms = at(job.atoms, sample * count)
    for atom in range(count):
        row = _quantile_row(job, atom // QUANTILES) + atom % QUANTILES
        store(atoms, atom * LANES, load(job.activations, job.half + place(job, row, sample)))
    for _ in range(job.dropped):  # One pass of a bubble sort carries the highest off the end.
        count -= 1
        highest = load(atoms, count * LANES)
        for atom in range(count):
            other = load(atoms, atom * LANES)
            store(atoms, atom * LANES, where(other > highest, highest, other))
            highest = where(other > highest, other, highest)
    discount = job.gamma * load(job.batches.goes_on, own)
    gain = load(job.batches.rewards, own) - discount * temperature * load(job.log_probs, sample)
    for atom in range(count):
        store(atoms, atom * LANES, gain + discount * load(atoms, atom * LANES))


@kernel
def _critic_loss(job: Update, number: int) -> None:
    """The quantile Huber loss. Its gradient goes to the deltas of the critics' outputs."""
    count = job.critics * QUANTILES - job.dropped
    for sample in range(0, job.samples, LANES):
        atoms = at(job.atoms, sample * job.critics * QUANTILES)
        weight = load(job.batches.is_step, number * job.samples + sample)
        weight *= 1 / (job.samples * job.critics * QUANTILES)
        losses = values = splat(0)
        for output in range(job.critics * QUANTILES):
            n = place(job, _quantile_row(job, output // QUANTILES) + output % QUANTILES, sample)
            level, value = (output % QUANTILES + 0.5) / QUANTILES, load(job.activations, n)
            slopes = splat(0)
            for atom in range(count):
                miss = value - load(atoms, atom * LANES)
                held = where(miss < HUBER_WIDTH, miss, HUBER_WIDTH)
                held = where(held > -HUBER_WIDTH, held, -HUBER_WIDTH)
                slope = where(miss < 0.0, level, 1 - level) * held
                slopes += slope
                losses += slope * (miss - 0.5 * held)
            store(job.deltas, n, slopes * weight * (1 / (count * HUBER_WIDTH)))
            values += value
        job.sums[0] += total(losses * weight) / (count * HUBER_WIDTH)
        job.sums[1] += total(values) / (job.samples * job.critics * QUANTILES)
        job.sums[2] -= total(load(job.log_probs, sample)) / job.samples


@kernel
def _actor_gradient(job: Update, number: int, temperature: float) -> None:
    """It has already acted at the next observations, so it learns there."""
    goes_on, deltas = at(job.batches.goes_on, number * job.samples), at(job.deltas, job.half)
    for critic in range(job.critics):
        for sample in range(0, job.samples, LANES):
            share = load(goes_on, sample) * (-1 / (job.samples * job.critics * QUANTILES))
            for quantile in range(QUANTILES):
                store(deltas, place(job, _quantile_row(job, critic) + quantile, sample), share)
        critic_back_to_actions(job, critic)
    head, values = job.actor_layers[job.depth - 1].target, at(job.activations, job.half)
    for sample in range(0, job.samples, LANES):
        weight = load(goes_on, sample) * (1 / job.samples)
        for n in range(job.action_width):
            own = place(job, job.features + n, sample)
            spread, action = place(job, head + job.action_width + n, sample), load(values, own)
            of_mean = load(deltas, own) * (1 - action * action) + 2 * temperature * weight * action
            squashed = tanh(load(values, spread))
            shift = exp(LOG_STD_MIDDLE + LOG_STD_RADIUS * squashed) * load(job.normalised, own)
            of_log_std = of_mean * shift - temperature * weight
            store(deltas, place(job, head + n, sample), of_mean)
            store(deltas, spread, of_log_std * LOG_STD_RADIUS * (1 - squashed * squashed))
        shortfall = load(job.log_probs, sample) + job.target_entropy
        job.actor.gradient[job.log_temperature] -= temperature * total(weight * shortfall)
    actor_backward(job)


@kernel
def _clear(adam: Adam) -> None:
    for n in range(0, adam.size, LANES):
        store(adam.gradient, n, splat(0))


@kernel
def update(job: Update, first: int, last: int) -> bool:
    """Take a step on each of these minibatches."""
    batches, action_rows = job.batches, job.features * STRIDE
    for number in range(first, last):
        _to_rows(job, batches.observations, number, job.features, job.activations)
        _to_rows(job, batches.actions, number, job.action_width, at(job.activations, action_rows))
        _to_rows(job, batches.following, number, job.features, at(job.activations, job.half))
        _to_rows(job, batches.noise, number, job.action_width, at(job.normalised, action_rows))
        temperature = math.exp(job.actor.weights[job.log_temperature])
        actor_forward(job)
        _sample_actions(job)
        for critic in range(job.critics):
            critic_forward(job, job.target, critic, 2)
        for sample in range(0, job.samples, LANES):
            _targets(job, number, sample, temperature)
        is_actors_turn = (job.critic.steps[0] + 1) % POLICY_DELAY == 0
        for critic in range(job.critics):
            critic_forward(job, job.critic.weights, critic, 2 if is_actors_turn else 1)
        _critic_loss(job, number)
        if is_actors_turn:
            _clear(job.actor)
            _actor_gradient(job, number, temperature)
            if not step(job.actor, first, last):
                return False
        _clear(job.critic)
        for critic in range(job.critics):
            critic_backward(job, critic)
        if not step(job.critic, first, last):
            return False
        for n in range(0, job.critic.size, LANES):
            old = load(job.target, n)
            store(job.target, n, old + job.target_rate * (load(job.critic.weights, n) - old))
    return True
