"""Every random stream derives from the study's seed and a purpose, never from timing."""

import hashlib
import json

import numpy as np

# Episode seeds come from ranges that do not overlap, so no agent is scored on an episode that
# it trained on. All lie above the small seeds that people try by hand, and fit in an int32.
TRAINING = range(2**30, 2**31)
RANKING = range(2**29, 2**30)
EVALUATION = range(2**28, 2**29)
_TWIN_SEEDS = 4096


def derive_seed(*parts: int | str) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:6], "big")


def stream(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))


def consecutive_seeds(within: range, count: int, *parts: int | str) -> range:
    first = derive_seed(*parts) % (len(within) - count)
    return within[first : first + count]


def twin_seeds(study_seed: int) -> range:
    """A twin takes its starts from slow, real resets, so it trains on a pool that a slot keeps."""
    return consecutive_seeds(TRAINING, _TWIN_SEEDS, study_seed, "layouts")
