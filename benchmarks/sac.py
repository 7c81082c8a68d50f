"""SAC from a bare id and a budget, and its updates a second beside Stable-Baselines3's.

Seconds are of CPU time, summed over every process, so other work on the machine matters little.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import torch
from scoring import describe_machine
from stable_baselines3 import SAC, HerReplayBuffer
from timed_runs import generations

import kinlore

# Each task's budget, and the return or rate of success that it should reach.
TARGETS = {
    "BipedalWalker-v3": (300_000, 298),
    "Hopper-v5": (300_000, 2326),
    "HalfCheetah-v5": (300_000, 7000),
    "gymnasium_robotics:FetchReach-v4": (20_000, 0.95),
}
_SPEED_ENV, _SPEED_TARGET = "HalfCheetah-v5", 2.0


def score(env: gymnasium.Env, act: Callable[[Any], Any], episodes: int) -> float:
    """Return the rate of success if the environment reports it, or else the mean return."""
    results = []
    for seed in range(episodes):
        (observation, info), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(act(observation))
            total, ended = total + float(reward), terminated or truncated
        results.append(float(info.get("is_success", total)))
    return statistics.fmean(results)


def train(env: str, workspace: str, settings: list[str]) -> float:
    """Return the CPU seconds of the whole command."""
    words = [word for each in ("learner.algorithm=sac", *settings) for word in ("--set", each)]
    command = [sys.executable, "-m", "kinlore", "train", env, "-w", workspace, "--workers", "1"]
    before = os.times()
    subprocess.run(command + words, check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - sum(before[2:4])


def run_kinlore(env: str, settings: list[str], episodes: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as workspace:
        seconds, agent = train(env, workspace, settings), kinlore.load_agent(workspace)
        curve = [round(each.scalars["best/return"], 1) for each in generations(Path(workspace))]
    mean = score(agent.make_env(), lambda seen: agent.act(seen, deterministic=True), episodes)
    print(f"{env} {' '.join(settings)}: {mean:.5g} in {seconds:.0f} s", flush=True)
    print(f"  the best agent's sampled return, by generation: {curve}", flush=True)
    return mean, seconds


def run_peer(env: str, seed: int, seconds: float, episodes: int) -> None:
    """Its defaults are what the RL Baselines3 Zoo uses for MuJoCo, with 10,000 random steps."""
    played, arguments = gymnasium.make(env), {"policy": "MlpPolicy", "learning_starts": 10_000}
    if isinstance(played.observation_space, gymnasium.spaces.Dict):
        arguments = {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}
        arguments |= {"learning_starts": 1000, "gamma": 0.95, "learning_rate": 1e-3}
        arguments |= {"policy_kwargs": {"net_arch": [64, 64]}}
    model = SAC(env=gymnasium.make(env), seed=seed, device="cpu", **arguments)
    deadline = time.process_time() + seconds
    model.learn(10**9, callback=lambda *_: time.process_time() < deadline, log_interval=None)
    mean = score(played, lambda seen: model.predict(seen, deterministic=True)[0], episodes)
    print(f"  Stable-Baselines3: {mean:.5g} after {model.num_timesteps:,} steps", flush=True)


def compare_speeds(width: int, minibatch: int, updates: int) -> None:
    """Both take one step of the environment for each update, and neither's start is counted."""
    settings = [f"learner.network.hidden=[{width},{width}]", "learner.num_envs=1"]
    settings += [f"learner.minibatch_size={minibatch}", f"learner.epochs={minibatch}"]
    settings += ["learner.sac.random_steps=0", "plain_ppo=true", "population.generations=1"]
    settings += ["population.eval_episodes=1"]
    seconds = []
    for steps in (64, 64, 64 + 4 * updates):  # The first may compile the kernels.
        with tempfile.TemporaryDirectory() as workspace:
            seconds.append(train(_SPEED_ENV, workspace, [*settings, f"env_steps={steps}"]))
    ours = 4 * updates / (seconds[2] - seconds[1])
    network = {"net_arch": [width, width]}
    model = SAC("MlpPolicy", _SPEED_ENV, batch_size=minibatch, policy_kwargs=network, device="cpu")
    model.learn(model.learning_starts + 20)
    began = time.process_time()
    model.learn(updates, reset_num_timesteps=False)
    theirs = updates / (time.process_time() - began)
    print(
        f"Layers of {width}, minibatches of {minibatch}: {ours:.0f} updates/s, Stable-Baselines3 "
        f"{theirs:.0f}: {ours / theirs:.2f}x, target {_SPEED_TARGET}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--peer-seeds", type=int, nargs="*", help="by default, all of --seeds")
    parser.add_argument("--speed", action="store_true", help="compare updates a second instead")
    options = parser.parse_args()
    print(describe_machine())
    torch.set_num_threads(1)
    if options.speed:
        compare_speeds(256, 256, updates=400)
        compare_speeds(64, 128, updates=1600)
        return
    for env in options.envs:
        (steps, target), results = TARGETS.get(env, (None, None)), []
        for seed in options.seeds:
            settings = [*[f"env_steps={steps}"] * bool(steps), f"seed={seed}", *options.set]
            mean, seconds = run_kinlore(env, settings, options.episodes)
            results.append(mean)
            if options.peer_seeds is None or seed in options.peer_seeds:
                run_peer(env, seed, seconds, options.episodes)
        print(f"{env}: median {statistics.median(results):.5g}, target {target}", flush=True)


if __name__ == "__main__":
    main()
