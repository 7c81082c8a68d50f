"""What Python calls: acting and valuing, PPO's update, and discounted sums."""

import math

from kinlore.base.native.jit import at, kernel
from kinlore.learn.constants import ADAM_EPSILON, MEAN_DECAY, SQUARE_DECAY
from kinlore.learn.kernels.records import (
    BOTH,
    CHUNK,
    POLICY,
    STRIDE,
    VALUE,
    Adam,
    Epoch,
    Inference,
    Minibatches,
    Net,
    Recurrence,
    Steps,
)
from kinlore.learn.kernels.source.encoders import encode
from kinlore.learn.kernels.source.functions import exp
from kinlore.learn.kernels.source.heads import choose, push_back, score
from kinlore.learn.kernels.source.layers import backward, forward
from kinlore.learn.kernels.source.simd import (
    LANES,
    absolute,
    gather,
    lane,
    lane_numbers,
    load,
    splat,
    sqrt,
    store,
    total,
    where,
)

_NEGLIGIBLE = 1e-30  # An unused weight's moments would otherwise decay into slow, denormal floats.


@kernel
def _forward(net: Net, steps: Steps, count: int, wanted: int) -> int:
    """Fill the chunk up to whole vectors with its last step, and return how many that makes."""
    columns = (count + LANES - 1) // LANES * LANES
    for column in range(count, columns):
        net.chunk[column] = net.chunk[count - 1]
    for index in range(net.input_count):
        encode(net, net.inputs[index], steps.parts[index], columns)
    for index in range(net.layer_count):
        if net.layers[index].serves & wanted:
            forward(net, steps, net.layers[index], columns)
    return columns


@kernel
def infer(job: Inference, first: int, last: int) -> bool:
    """For these steps of each agent, write actions with their log-probabilities, and values."""
    steps, is_finite = job.steps, True
    for agent in range(job.agents):
        net = job.nets[agent]
        for start in range(first, last, CHUNK):
            count, row = min(CHUNK, last - start), agent * job.steps_each + start
            for column in range(count):
                net.chunk[column] = row + column
            _forward(net, steps, count, job.wanted)
            if job.wanted & VALUE:
                for column in range(count):
                    steps.values[row + column] = net.activations[net.value_row * STRIDE + column]
            if job.wanted & POLICY:
                for column in range(count):
                    is_finite &= choose(net, steps, job.noise, column)
                for column in range(0, count, LANES):
                    log_probs, _ = score(net, steps, column)
                    for n in range(min(LANES, count - column)):
                        steps.log_probs[row + column + n] = lane(log_probs, n)
    return is_finite


@kernel
def _add_gradient(epoch: Epoch, minibatches: Minibatches, number: int, imitates: bool) -> None:
    net, rates, steps, sums = epoch.nets[epoch.agent], epoch.rates, minibatches.steps, epoch.sums
    first, last = minibatches.bounds[number], minibatches.bounds[number + 1]
    for start in range(first, last, CHUNK):
        count = min(CHUNK, last - start)
        for column in range(count):
            net.chunk[column] = minibatches.order[start + column]
        columns = _forward(net, steps, count, BOTH)
        for column in range(0, columns, LANES):
            chunk, place = at(net.chunk, column), net.value_row * STRIDE + column
            counted = where(lane_numbers() < count - column, 1.0, 0.0)
            weight = counted * (1 / (last - first))
            log_prob, entropy = score(net, steps, column)
            miss = load(net.activations, place) - gather(steps.returns, chunk, 1)
            if imitates:
                imitated = where(miss < 0.0, weight, 0.0)
                of_log_prob, of_entropy = -rates.imitation_coef * imitated, splat(0)
                sums[4] += total(imitated)
            else:
                log_ratio = log_prob - gather(steps.log_probs, chunk, 1)
                advantage = gather(steps.advantages, chunk, 1)
                gain = exp(log_ratio) * advantage
                ceiling = advantage + rates.clip_range * absolute(advantage)
                of_log_prob = where(gain > ceiling, 0.0, 0 - weight * gain)
                of_entropy = -rates.entropy_coef * weight
                store(net.deltas, place, 2 * rates.value_coef * weight * miss)
                sums[0] -= total(counted * where(gain > ceiling, ceiling, gain))
                sums[1] += total(counted * miss * miss)
                sums[2] += total(counted * entropy)
                sums[3] += total(counted * log_ratio * log_ratio) / 2
            push_back(net, steps, column, of_log_prob, of_entropy, weight, epoch.adam.gradient)
        for index in range(net.layer_count - 1, -1, -1):
            if net.layers[index].serves & POLICY or not imitates:
                backward(net, steps, net.layers[index], columns, epoch.adam.gradient)


@kernel
def step(adam: Adam, _: int, __: int) -> bool:
    """Clip the gradient, and take Adam's step. A gradient that is not finite changes nothing."""
    squares, weights = splat(0), adam.weights
    for n in range(0, adam.size, LANES):
        slope = load(adam.gradient, n)
        squares += slope * slope
    norm = math.sqrt(total(squares))
    if not math.isfinite(norm):
        return False
    count = adam.steps[0] = adam.steps[0] + 1
    root = math.sqrt(1 - SQUARE_DECAY ** float(count))
    rate = adam.lr * root / (1 - MEAN_DECAY ** float(count))
    share = adam.max_grad_norm / max(norm, adam.max_grad_norm)
    for n in range(0, adam.size, LANES):
        slope = share * load(adam.gradient, n)
        # The mean is read first: A3C's other processes write the square first, so it is no older.
        mean = MEAN_DECAY * load(adam.mean, n) + (1 - MEAN_DECAY) * slope
        square = SQUARE_DECAY * load(adam.square, n) + (1 - SQUARE_DECAY) * slope * slope
        store(adam.square, n, where(square < _NEGLIGIBLE, 0.0, square))
        store(adam.mean, n, where(absolute(mean) < _NEGLIGIBLE, 0.0, mean))
        store(weights, n, load(weights, n) - rate * mean / (sqrt(square) + ADAM_EPSILON * root))
    return True


@kernel
def learn(epoch: Epoch, first: int, last: int) -> bool:
    """Take a step on each of these minibatches."""
    for number in range(first, last):
        for n in range(0, epoch.adam.size, LANES):
            store(epoch.adam.gradient, n, splat(0))
        for imitates in range(2):
            _add_gradient(epoch, epoch.shown if imitates else epoch.own, number, imitates > 0)
        if epoch.takes_steps and not step(epoch.adam, first, last):
            return False
    return True


@kernel
def accumulate(job: Recurrence, steps: int, direction: int) -> bool:
    """Going forward (1) or back (-1), add to each value its decay times the value just passed."""
    size = steps * job.copies
    for agent in range(job.agents):
        values, decays = at(job.values, agent * size), at(job.decays, agent * size)
        for passed in range(job.copies, size):
            n = passed if direction > 0 else size - 1 - passed
            values[n] += decays[n] * values[n - direction * job.copies]
    return True
