"""The `evaluate` unit: score one agent."""

from kinlore.base.seeds import stream
from kinlore.base.tensors import section, unpack
from kinlore.envs.open import open_for_episodes
from kinlore.learn.network import build_network, use_one_thread
from kinlore.learn.play import play
from kinlore.units.conf import EvaluateTask, Manifest
from kinlore.units.job import Job


def run_evaluate(job: Job, task: EvaluateTask) -> Manifest:
    use_one_thread()
    network = build_network(job.recipe, seed=0)
    network.load_arrays([section("network", unpack(job.folder.read_input(task.checkpoint))[0])])
    job.control.watch.switch("acting")
    seeds = range(task.first_seed, task.first_seed + task.episodes)
    rng = None if task.deterministic else stream(task.first_seed, "actions")
    with open_for_episodes(job.recipe, task.episodes) as env:
        results = play(env, network, seeds, rng)
    episodes = {}
    for name in dict.fromkeys(name for result in results for name in result):
        # Many environments mention success only when it happens.
        counted = [result for result in results if name in result or name == "success"]
        episodes[name] = tuple(result.get(name, 0.0) for result in counted)
    return Manifest(eval_steps=env.steps_taken, episodes_cut=env.episodes_cut, episodes=episodes)
