"""Arithmetic on an action space that learning and scouting share."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import Leaf
from kinlore.envs.codec import action_dtype

# Spaces often write "unbounded" as the largest float.
_WIDEST_REAL_RANGE = 1e18


class Actions:
    """Converts between executed actions and a policy's: indices from 0, or reals around [-1, 1]."""

    def __init__(self, space: Leaf) -> None:
        self.space = space
        self.dtype = action_dtype(space)
        self._low, self._high = space.bounds()
        self.choices = [] if space.continuous else space.choices()
        self._first = 0 if space.continuous else self._low.astype(np.int64)
        self._offsets = np.cumsum([0, *self.choices])
        with np.errstate(invalid="ignore", over="ignore"):
            span = self._high - self._low
            bounded = (span > 0) & (span < _WIDEST_REAL_RANGE)
            unbounded_centre = np.clip(0, self._low, self._high)
            self.centre = np.where(bounded, self._low + span / 2, unbounded_centre)
        self.radius = np.where(bounded, span / 2, 1.0)

    def to_executed(self, actions: Array) -> Array:
        if not self.space.continuous:
            return actions + self._first
        values = np.clip(self.centre + self.radius * actions, self._low, self._high)
        return (values if self.dtype.kind == "f" else np.rint(values)).astype(self.dtype)

    def to_policy(self, executed: Array) -> Array:
        if not self.space.continuous:
            return executed - self._first
        return ((executed - self.centre) / self.radius).astype(np.float32)

    def best(self, scores: Array, masks: Array | None) -> Array:
        """Return each discrete action's legal choice with the highest score."""
        if masks is not None:
            scores = np.where(masks, scores, -np.inf)
        if len(self.choices) == 1:
            return scores.argmax(axis=1)[:, None]
        groups = np.split(scores, self._offsets[1:-1], axis=1)
        return np.stack([group.argmax(axis=1) for group in groups], axis=1)

    def random(self, rng: np.random.Generator, count: int, masks: Array | None) -> Array:
        """Return executed actions, uniform over those that are legal."""
        if self.space.continuous:
            return self.to_executed(rng.uniform(-1, 1, (count, self.space.width)))
        return self.to_executed(self.best(rng.random((count, self._offsets[-1])), masks))

    def are_in_space(self, executed: Array) -> bool:
        if executed.dtype != self.dtype or executed.shape[1:] != (self.space.width,):
            return False
        inside = np.isfinite(executed) & (executed >= self._low) & (executed <= self._high)
        return bool(inside.all())

    def legal(self, executed: Array, masks: Array | None) -> Array:
        if masks is None:
            return np.ones(len(executed), bool)
        columns = self.to_policy(executed) + self._offsets[:-1]
        return np.asarray(np.take_along_axis(masks, columns, axis=1).all(axis=1))
