"""Train from a bare id and a budget, and give Stable-Baselines3 the same seconds.

Seconds are of CPU time, summed over every process, so other work on the machine matters little.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import gymnasium
import torch
from scoring import describe_machine, play, score_workspace
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

# Each task's budget, and the return that it should reach.
TARGETS = {
    "LunarLander-v3": ("1M", 260),
    "BipedalWalker-v3": ("5M", 280),
    "MountainCarContinuous-v0": ("1M", 90),
    "Hopper-v5": ("2M", 2410),
    "HalfCheetah-v5": ("2M", 4000),
}


def _wide(**arguments: Any) -> dict[str, Any]:
    network = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU, "ortho_init": False}
    return arguments | {"n_steps": 512, "policy_kwargs": network | {"log_std_init": -2}}


# What the RL Baselines3 Zoo tuned for each: copies, whether to normalise, and PPO's arguments.
TUNED: dict[str, tuple[int, bool, dict[str, Any]]] = {
    "LunarLander-v3": (16, False, {
        "n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}),
    "BipedalWalker-v3": (32, True, {"gamma": 0.999, "clip_range": 0.18}),
    "Acrobot-v1": (16, True, {"n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94}),
    "Pendulum-v1": (4, False, {
        "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True,
        "sde_sample_freq": 4}),
    "MountainCarContinuous-v0": (1, True, {
        "n_steps": 8, "batch_size": 256, "gamma": 0.9999, "gae_lambda": 0.9,
        "learning_rate": 7.77e-5, "ent_coef": 0.00429, "clip_range": 0.1, "max_grad_norm": 5,
        "vf_coef": 0.19, "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False}}),
    "Hopper-v5": (1, True, _wide(
        batch_size=32, n_epochs=5, gamma=0.999, gae_lambda=0.99, learning_rate=9.80828e-5,
        ent_coef=0.00229519, max_grad_norm=0.7, vf_coef=0.835671)),
    "HalfCheetah-v5": (1, True, _wide(
        n_epochs=20, gamma=0.98, gae_lambda=0.92, learning_rate=2.0633e-5, ent_coef=0.000401762,
        clip_range=0.1, max_grad_norm=0.8, vf_coef=0.58096)),
}  # fmt: skip


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_kinlore(env: str, seed: int, settings: list[str], episodes: int) -> tuple[float, float]:
    """Return the mean return, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-m", "kinlore", "train", env, "-w", workspace]
        command += [word for each in (f"seed={seed}", *settings) for word in ("--set", each)]
        before = _children_seconds()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = _children_seconds() - before
        return statistics.fmean(score_workspace(workspace, episodes)), seconds


def run_peer(env: str, seed: int, seconds: float, episodes: int) -> tuple[float, int]:
    """Return the mean return of its most likely actions, as the zoo reports, and its steps."""
    torch.set_num_threads(1)
    copies, normalises, arguments = TUNED.get(env, (1, True, {}))
    envs = make_vec_env(lambda: gymnasium.make(env), copies, seed=seed)
    envs = VecNormalize(
        envs, norm_obs=normalises, norm_reward=normalises, gamma=arguments.get("gamma", 0.99)
    )
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **arguments)
    deadline = time.process_time() + seconds
    model.learn(10**9, callback=lambda *_: time.process_time() < deadline, log_interval=None)

    def policy(observation: Any, info: dict[str, Any]) -> Any:
        return model.predict(envs.normalize_obs(observation), deterministic=True)[0]

    return statistics.fmean(play(gymnasium.make(env), policy, episodes)), model.num_timesteps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", help="a budget other than the task's")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--peer-seeds", type=int, nargs="*", help="by default, all of --seeds")
    options = parser.parse_args()
    print(describe_machine())
    for env in options.envs:
        steps, target = TARGETS.get(env, (None, None))
        steps, returns = options.steps or steps, []
        settings = [*[f"env_steps={steps}"] * bool(steps), *options.set]
        for seed in options.seeds:
            mean, seconds = run_kinlore(env, seed, settings, options.episodes)
            returns.append(mean)
            print(
                f"{env} {' '.join(settings)} seed {seed}: {mean:.5g} in {seconds:.0f} s", flush=True
            )
            if options.peer_seeds is None or seed in options.peer_seeds:
                mean, taken = run_peer(env, seed, seconds, options.episodes)
                print(f"  Stable-Baselines3: {mean:.5g} after {taken:,} steps", flush=True)
        print(f"{env}: median {statistics.median(returns):.5g}, target {target}", flush=True)


if __name__ == "__main__":
    main()
