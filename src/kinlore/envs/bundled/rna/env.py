"""The environment `kinlore/RNADesign-v0`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
import RNA
from gymnasium import spaces

from kinlore.base.tensors import Array
from kinlore.envs.bundled.rna.drawing import draw_fold
from kinlore.envs.bundled.rna.rivals import Rivals
from kinlore.envs.bundled.rna.structure import BASES, PAIRS, UNPAIRED, pair_table, sites
from kinlore.envs.bundled.rna.targets import EXAMPLES, read_targets

ACTIONS = (*BASES, *PAIRS)
_END_BASES = np.array([BASES.index(action[end]) for end in (0, -1) for action in ACTIONS])
_SYMBOLS, _WINDOW = " .()", 2
_COST_OF_A_WRONG_PAIR = 0.25
# In kcal/mol. Each action's allowance for the rivals that no fold has shown yet.
_RISKS = np.array([0, 0.12, 0.12, 0.12, 0, 0, 0, 0, 0.05, 0.05])


@lru_cache(maxsize=256)
def _fold(sequence: str, target: str) -> tuple[str, float]:
    """Return the best fold, and the energy by which it beats the target."""
    compound = RNA.fold_compound(sequence)
    folded, energy = compound.mfe()
    return folded, max(round(compound.eval_structure(target) - energy, 2), 0)


class RNADesignEnv(gymnasium.Env[Array, int]):
    """Each step fills one unpaired position or one pair. The seed chooses the target.

    The only reward comes last. It is 0 for a sequence whose minimum-free-energy fold is the
    target. Otherwise it is minus the energy by which the target loses, in kcal/mol, less a quarter
    for each pair that differs.
    """

    version_of = "ViennaRNA"  # The package that decides how it behaves.

    def __init__(self, targets: Any = EXAMPLES, column: str | None = None) -> None:
        self.targets = read_targets(targets, column)
        self.problem_count = len(self.targets)
        self.action_space = spaces.Discrete(len(ACTIONS))  # type: ignore[assignment]
        # The brackets around each position of the site.
        self.observation_space = spaces.MultiDiscrete([len(_SYMBOLS)] * 2 * (2 * _WINDOW + 1))
        self._problem = -1

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        problem = int(self.np_random.integers(self.problem_count)) if seed is None else seed
        if problem % self.problem_count != self._problem:
            self._lay_out(problem % self.problem_count)
        self._taken: list[int] = []
        self._rivals: Rivals | None = None
        self._last_fold: tuple[Array, str] | None = None
        return self._observations[0].copy(), {"name": self._name}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._taken.append(int(action))
        observation = self._observations[len(self._taken)].copy()
        if len(self._taken) < len(self._masks):
            return observation, 0.0, False, False, {}
        reward, info = self.score_actions(self._taken)
        return observation, reward, True, False, info

    def action_masks(self) -> Array:
        return np.array(self._masks[min(len(self._taken), len(self._masks) - 1)])

    def score_actions(self, actions: Sequence[int] | Array) -> tuple[float, dict[str, Any]]:
        bases, target = self._bases(self._legal(actions)), self._target.structure
        sequence = "".join(BASES[base] for base in bases.tolist())
        folded, gap = _fold(sequence, target)
        cost = gap + _COST_OF_A_WRONG_PAIR * RNA.bp_distance(folded, target)
        self._last_fold = bases, folded
        if self._rivals and folded != target:
            self._rivals.add(bases, pair_table(folded))
        info = {"name": self._name, "solution": sequence, "is_success": folded == target}
        return 0.0 - cost, info | {"fold": folded}

    def estimate_actions(self, actions: Sequence[int] | Array) -> tuple[float, bool]:
        """Judge a list by the misfolds that were scored since the reset, with no fold."""
        self._rivals = self._rivals or Rivals(self._partners, self._step_of)
        legal = self._legal(actions)
        cost, may_succeed = self._rivals.weigh(self._bases(legal))
        self._risks = _RISKS.take(legal)
        return -cost - float(self._risks.sum()), may_succeed

    def step_faults(self) -> Array:
        if self._rivals:
            return np.asarray(self._rivals.faults() * 0.4 + self._risks * 0.1)
        folded = pair_table(self._last_fold[1]) if self._last_fold else self._partners
        wrong = np.not_equal(folded, self._partners)
        return np.bincount(self._step_of, wrong)

    def draw_solution(self) -> str | None:
        if self._last_fold is None:
            return None
        bases, folded = self._last_fold
        return draw_fold("".join(BASES[base] for base in bases), self._target.structure, folded)

    def _lay_out(self, problem: int) -> None:
        self._problem, self._target = problem, self.targets[problem]
        self._name = self._target.name or f"target-{problem}"
        self._partners = pair_table(self._target.structure)
        ordered = sites(self._partners)
        self._step_of = np.zeros(len(self._partners), np.intp)
        self._masks = np.zeros((len(ordered), len(ACTIONS)), bool)
        windows = np.zeros((len(ordered) + 1, 2, 2 * _WINDOW + 1), np.int64)
        padded = [_SYMBOLS.index(s) for s in " " * _WINDOW + self._target.structure + " " * _WINDOW]
        for step, site in enumerate(ordered):
            self._step_of[list(site)] = step
            self._masks[step, list(map(ACTIONS.index, self._target.choices(site)))] = True
            for side, at in enumerate(site):
                windows[step, side] = padded[at : at + 2 * _WINDOW + 1]
        self._observations = windows.reshape(len(ordered) + 1, -1)
        # A masked action stands for the first legal one, so that every episode obeys the target.
        first = self._masks.argmax(axis=1)[:, None]
        self._stand_ins = np.where(self._masks, np.arange(len(ACTIONS)), first).ravel()
        self._rows = np.arange(len(ordered)) * len(ACTIONS)
        closes = [UNPAIRED < partner < at for at, partner in enumerate(self._partners)]
        self._ends = np.array(closes) * len(ACTIONS)

    def _legal(self, actions: Sequence[int] | Array) -> Array:
        return self._stand_ins.take(self._rows + actions)

    def _bases(self, legal: Array) -> Array:
        return _END_BASES.take(legal.take(self._step_of) + self._ends)
