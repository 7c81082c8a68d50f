"""Design problems with no hooks, whose optima are computed exactly."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Salesman(gymnasium.Env):
    """Visit random cities once each, from the first and back to it."""

    def __init__(self, cities=18, instance=0):
        points = np.random.default_rng(instance).random((cities, 2))
        self.distances = np.linalg.norm(points[:, None] - points, axis=2)
        self.action_space = spaces.Discrete(cities)
        self.observation_space = spaces.MultiBinary(2 * cities)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.here, self.unvisited = 0, np.arange(len(self.distances)) > 0
        return self._observe(), {}

    def action_masks(self):
        return self.unvisited

    def step(self, action):
        length, self.here = self.distances[self.here, action], action
        self.unvisited[action] = False
        done = not self.unvisited.any()
        return self._observe(), -length - done * self.distances[action, 0], done, False, {}

    def _observe(self):
        here = np.arange(len(self.distances)) == self.here
        return np.concatenate([here, self.unvisited]).astype(np.int8)

    def optimum(self):
        """By Held and Karp's recursion, over the sets of cities other than the first."""
        count, between = len(self.distances) - 1, self.distances[1:, 1:]
        best, sets = np.full((2**count, count), np.inf), np.arange(2**count)
        best[1 << np.arange(count), np.arange(count)] = self.distances[0, 1:]
        sizes = sum((sets >> city) & 1 for city in range(count))
        for size in range(2, count + 1):
            for last in range(count):
                chosen = sets[(sizes == size) & ((sets >> last) & 1 == 1)]
                best[chosen, last] = (best[chosen ^ (1 << last)] + between[:, last]).min(axis=1)
        return -float((best[-1] + self.distances[1:, 0]).min())


class Knapsack(gymnasium.Env):
    """Take or leave each item in turn. One that does not fit is masked."""

    action_space = spaces.Discrete(2)

    def __init__(self, items=40, instance=0):
        self.weights, self.values = np.random.default_rng(instance).integers(5, 100, (2, items))
        self.capacity = int(self.weights.sum() // 3)
        self.observation_space = spaces.Box(0, 1, (items + 2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.item, self.room = 0, self.capacity
        return self._observe(), {}

    def action_masks(self):
        return np.array([True, self.weights[self.item % len(self.weights)] <= self.room])

    def step(self, action):
        self.room -= action * self.weights[self.item]
        value, self.item = action * self.values[self.item], self.item + 1
        return self._observe(), float(value), self.item == len(self.weights), False, {}

    def _observe(self):
        observation = np.zeros(self.observation_space.shape, np.float32)
        observation[self.item], observation[-1] = 1, self.room / self.capacity
        return observation

    def optimum(self):
        best = np.zeros(self.capacity + 1)
        for weight, value in zip(self.weights, self.values, strict=True):
            best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
        return float(best[-1])


class Colouring(gymnasium.Env):
    """Colour each node in turn, and lose 1 for each neighbour that already has that colour."""

    action_space = spaces.Discrete(3)

    def __init__(self, nodes=50, instance=0):
        rng = np.random.default_rng(instance)
        hidden = rng.integers(3, size=nodes)  # No edge joins two of one hidden colour.
        edges = (rng.random((nodes, nodes)) < 8 / nodes) & (hidden[:, None] != hidden)
        self.earlier = [row.nonzero()[0].tolist() for row in np.tril(edges)] + [[]]
        self.observation_space = spaces.Box(0, nodes, (nodes + 4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.colours = []
        return self._observe(), {}

    def step(self, action):
        clashes = self.around[action]
        self.colours.append(action)
        return (
            self._observe(),
            -float(clashes),
            len(self.colours) + 1 == len(self.earlier),
            False,
            {},
        )

    def _observe(self):
        node, self.around = len(self.colours), [0, 0, 0]
        for other in self.earlier[node]:
            self.around[self.colours[other]] += 1
        observation = np.zeros(self.observation_space.shape, np.float32)
        observation[node], observation[-3:] = 1, self.around
        return observation

    def optimum(self):
        return 0.0


class Deadlines(gymnasium.Env):
    """Order jobs on one machine. Only the last step tells their weighted lateness."""

    def __init__(self, jobs=18, instance=0):
        rng = np.random.default_rng(instance)
        self.lengths, self.weights = rng.integers(1, 100, jobs), rng.integers(1, 10, jobs)
        self.due = (rng.uniform(0.1, 0.7, jobs) * self.lengths.sum()).round()
        self.action_space = spaces.Discrete(jobs)
        self.observation_space = spaces.MultiBinary(jobs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.cost, self.waiting = 0, 0.0, np.ones(len(self.due), bool)
        return self.waiting.astype(np.int8), {}

    def action_masks(self):
        return self.waiting

    def step(self, action):
        self.clock += self.lengths[action]
        self.cost += self.weights[action] * max(self.clock - self.due[action], 0)
        self.waiting[action] = False
        done = not self.waiting.any()
        return self.waiting.astype(np.int8), -self.cost * done, done, False, {}

    def optimum(self):
        """By a recursion over the sets of jobs that come first."""
        sets = np.arange(2 ** len(self.due))
        has = [(sets >> job) & 1 == 1 for job in range(len(self.due))]
        sizes, ends = np.sum(has, axis=0), self.lengths @ has
        best = np.where(sets, np.inf, 0)
        for size in range(1, len(has) + 1):
            for job, among in enumerate(has):
                chosen = sets[among & (sizes == size)]
                late = self.weights[job] * (ends[chosen] - self.due[job]).clip(0)
                best[chosen] = np.minimum(best[chosen], best[chosen ^ (1 << job)] + late)
        return -float(best[-1])


class Springs(gymnasium.Env):
    """Place beads on a line. Each is pulled to its own anchor, and to the bead before it."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, beads=30, instance=0):
        self.anchors = np.random.default_rng(instance).uniform(-1, 1, beads).tolist()
        self.observation_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bead, self.last = 0, 0.0
        return np.array([self.anchors[0], 0], np.float32), {}

    def step(self, action):
        place = float(action[0])
        energy = (place - self.anchors[self.bead]) ** 2 + (place - self.last) ** 2
        self.bead, self.last = self.bead + 1, place
        observation = np.array([self.anchors[self.bead % len(self.anchors)], place], np.float32)
        return observation, -energy, self.bead == len(self.anchors), False, {}

    def optimum(self):
        """By least squares."""
        same = np.eye(len(self.anchors))
        pulls = np.vstack([same, same - np.eye(len(same), k=-1)])
        return -float(np.linalg.lstsq(pulls, np.pad(self.anchors, (0, len(same))))[1][0])
