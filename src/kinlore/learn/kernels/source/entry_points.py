"""What Python calls: acting and valuing, playing in a twin, PPO's update, and discounted sums."""

import math

from kinlore.base.native.jit import at, call, copy, kernel
from kinlore.envs.backends.moves import Controls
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
    Match,
    Minibatches,
    Net,
    Recurrence,
    Rollout,
    Steps,
)
from kinlore.learn.kernels.source.encoders import encode
from kinlore.learn.kernels.source.functions import exp
from kinlore.learn.kernels.source.grids import list_looks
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
    if net.looks.squares:
        list_looks(net, steps, columns)
    for index in range(net.layer_count):
        if net.layers[index].serves & wanted:
            forward(net, net.layers[index], columns)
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
def _advance(twin: Controls, count: int) -> int:
    """Make the first `count` moves. Return how many episodes ended, or -1 as the twin does."""
    moves, ended = twin.moves, 0
    for index in range(count):
        row = moves.rows[index]
        twin.history[row * twin.history_width + twin.lengths[row]] = moves.actions[index]
        twin.lengths[row] += 1
    if call(twin.kernel, twin.job, count, 1) < 0:
        return -1
    twin.counts[0] += count
    for index in range(count):
        row = moves.rows[index]
        twin.returns[row] += moves.rewards[index]
        if twin.lengths[row] >= twin.max_episode_steps:
            twin.counts[1] += not (moves.terminated[index] or moves.truncated[index])
            moves.truncated[index] = True
        ended += moves.terminated[index] | moves.truncated[index]
    return ended


@kernel
def roll_out(job: Rollout, first: int, last: int) -> int:
    """Play these steps until an episode ends, and return how many. None means divergence."""
    acting, twin, copies = job.acting, job.twin[0], job.copies
    moves, rows, steps = twin.moves, acting.agents * copies, acting.steps_each // copies
    for now in range(first, last):
        for index in range(job.part_count):
            part = job.parts[index]
            for agent in range(acting.agents):
                target = at(part.target, (agent * steps + now) * part.size)
                copy(target, at(part.source, agent * part.size), part.size)
        if not infer(acting, now * copies, (now + 1) * copies):
            return 0
        for agent in range(acting.agents):
            chosen = at(acting.steps.indices, (agent * steps + now) * copies)
            copy(at(moves.actions, agent * copies), chosen, copies)
        ended = _advance(twin, rows)
        copy(at(job.rewards, now * rows), moves.rewards, rows)
        copy(at(job.terminated, now * rows), moves.terminated, rows)
        copy(at(job.truncated, now * rows), moves.truncated, rows)
        if ended:
            return now + 1 - first if ended > 0 else -1
    return last - first


@kernel
def play(job: Match, most_steps: int, lanes: int) -> int:
    """As `roll_out`, but keep nothing. Each step takes `lanes` rows of the noise."""
    acting, twin = job.acting, job.twin[0]
    moves, width = twin.moves, acting.nets[0].policy_width
    for now in range(most_steps):
        for agent in range(acting.agents):
            net, last = acting.nets[agent], job.bounds[agent + 1]
            for start in range(job.bounds[agent], last, CHUNK):
                count = min(CHUNK, last - start)
                copy(net.chunk, at(moves.rows, start), count)
                _forward(net, acting.steps, count, acting.wanted)
                for column in range(count):
                    row, drawn = net.chunk[column], now * lanes + job.lanes[start + column]
                    copy(at(acting.noise, row * width), at(job.noise, drawn * width), width)
                    if not choose(net, acting.steps, acting.noise, column):
                        return 0
                    moves.actions[start + column] = acting.steps.indices[row]
        ended = _advance(twin, job.bounds[acting.agents])
        if ended:
            return now + 1 if ended > 0 else -1
    return most_steps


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
                backward(net, net.layers[index], columns, epoch.adam.gradient)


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
    kept = 1 - adam.lr * adam.weight_decay
    share = adam.max_grad_norm / max(norm, adam.max_grad_norm)
    for n in range(0, adam.size, LANES):
        slope = share * load(adam.gradient, n)
        # The mean is read first: A3C's other processes write the square first, so it is no older.
        mean = MEAN_DECAY * load(adam.mean, n) + (1 - MEAN_DECAY) * slope
        square = SQUARE_DECAY * load(adam.square, n) + (1 - SQUARE_DECAY) * slope * slope
        store(adam.square, n, where(square < _NEGLIGIBLE, 0.0, square))
        store(adam.mean, n, where(absolute(mean) < _NEGLIGIBLE, 0.0, mean))
        weight = kept * load(weights, n) - rate * mean / (sqrt(square) + ADAM_EPSILON * root)
        store(weights, n, where(absolute(weight) < _NEGLIGIBLE, 0.0, weight))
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
