"""What has been learned of which proposals pay: how often each was tried, and how often it won.

A key stands for a kind of edit, a temperature, an action, or an action in a context.
"""

import zlib
from collections.abc import Mapping
from typing import Self

import numpy as np

from kinlore.base.tensors import Array, check_columns

MOST_KEYS = 20_000
MOST_CHANGE = 1.5  # One report multiplies or divides no rate by more.
_USUAL_RATE = 0.1
_PRIOR_TRIES = 10.0
_MEMORY_TRIES, _REPORT_TRIES = 2000.0, 200.0  # Beyond these, counts are scaled down.

Counts = dict[int, list[float]]  # Tries and wins.


def key_of(*parts: str | int | bytes) -> int:
    """Return a key with room after it for one key for each action."""
    return zlib.crc32(repr(parts).encode()) << 24


class ProposalModel:
    def __init__(self, counts: Counts | None = None) -> None:
        self.counts: Counts = counts or {}
        self.news: Counts = {}  # The part of `counts` that was noted here.

    def rate(self, key: int, usual: float = _USUAL_RATE) -> float:
        tries, wins = self.counts.get(key, (0.0, 0.0))
        return (wins + usual * _PRIOR_TRIES) / (tries + _PRIOR_TRIES)

    def note(self, key: int, won: bool) -> None:
        for counts in (self.counts, self.news):
            entry = counts.setdefault(key, [0.0, 0.0])
            entry[0] += 1
            entry[1] += won

    def merge(self, report: Counts) -> None:
        """No replay can prove a report, so its weight and its effect are both bounded."""
        for key, (new_tries, new_wins) in report.items():
            before, (tries, wins) = self.rate(key), self.counts.get(key, (0.0, 0.0))
            weight = min(1.0, _REPORT_TRIES / new_tries)
            tries, wins = tries + weight * new_tries, wins + weight * new_wins
            kept = min(1.0, _MEMORY_TRIES / tries)
            self.counts[key] = [tries * kept, wins * kept]
            after = self.rate(key)
            bounded = min(max(after, before / MOST_CHANGE), before * MOST_CHANGE)
            if bounded != after:
                total = bounded * (tries * kept + _PRIOR_TRIES) - _USUAL_RATE * _PRIOR_TRIES
                self.counts[key][1] = min(max(total, 0.0), tries * kept)
        self.counts = most_tried(self.counts, MOST_KEYS)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(read_counts(arrays))


def most_tried(counts: Counts, most: int) -> Counts:
    if len(counts) <= most:
        return counts
    return dict(sorted(counts.items(), key=lambda item: (-item[1][0], item[0]))[:most])


def count_arrays(counts: Counts) -> dict[str, Array]:
    keys = sorted(counts)
    tries, wins = np.array([counts[key] for key in keys], np.float64).reshape(-1, 2).T
    return {"keys": np.array(keys, np.int64), "tries": tries, "wins": wins}


def read_counts(arrays: Mapping[str, Array]) -> Counts:
    """Raise ValueError unless they are counts."""
    check_columns(arrays, len(arrays["keys"]), keys=np.int64, tries=np.float64, wins=np.float64)
    keys, tries, wins = (arrays[name] for name in ("keys", "tries", "wins"))
    if not ((tries >= 1) & (wins >= 0) & (wins <= tries)).all():
        raise ValueError("its counts of edits are impossible")
    return dict(zip(keys.tolist(), np.stack([tries, wins], axis=1).tolist(), strict=True))
