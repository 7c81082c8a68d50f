"""The learning algorithms, and what is known of each without loading it."""

from collections.abc import Mapping
from typing import NamedTuple


class Algorithm(NamedTuple):
    trainer: str  # Its subclass of `Trainer`, in kinlore.learn.algorithms.
    fused_trainer: str | None = None  # Its equal on the fused kernels.
    defaults: Mapping[str, object] = {}  # They win over those that suit the spaces.
    runs_copies: bool = False  # Each of learner.processes runs a whole learner, on a CPU core.
    single_step: bool = False  # One gradient step a rollout, on advantages that are not rescaled.
    off_policy: bool = False  # It learns from a replay buffer, which its checkpoints hold.
    kernels: str = "native"  # What loads those of its fused trainer, in kinlore.learn.kernels.


_A3C = {"learner.processes": 2, "learner.rollout_steps": 8, "learner.epochs": 1}
ALGORITHMS = {
    "ppo": Algorithm("ppo:PPO", "fused_ppo:FusedPPO"),
    "a3c": Algorithm("ppo:PPO", "fused_ppo:FusedPPO", _A3C, runs_copies=True, single_step=True),
    "sac": Algorithm("torch_sac:TorchSAC", "sac:SAC", off_policy=True, kernels="sac_native"),
}
