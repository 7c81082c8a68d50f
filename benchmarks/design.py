"""Comparisons for design studies. Each takes a budget, and `eterna.py` has the main run.

    python benchmarks/design.py general --steps 200000
    python benchmarks/design.py inverse eterna100_puzzles.tsv --seconds 60
    python benchmarks/design.py learning eterna100_puzzles.tsv --steps 8000
    python benchmarks/design.py sharing eterna100_puzzles.tsv --puzzles 58 66 --hosts 64

`general` runs whole studies. The others run the edit unit's chains in this process.
"""

import argparse
import multiprocessing
import random
import signal
import tempfile
import time
from pathlib import Path

import design_problems
import numpy as np
import RNA
from eterna import folds_into, halves, read_puzzles

import kinlore
from kinlore.base.seeds import derive_seed
from kinlore.config.design import RNA_DESIGN
from kinlore.config.environment import Source
from kinlore.config.settings import Settings
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.edit.annealing import anneal
from kinlore.corpus.edit.model import ProposalModel
from kinlore.corpus.edit.player import Player
from kinlore.corpus.edit.pool import varied
from kinlore.corpus.edit.proposals import Proposals
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.bundled.rna import env as rna
from kinlore.envs.describe import describe
from kinlore.envs.make import make_env


class NoLearning(ProposalModel):
    def note(self, key, won):
        pass


def player_for(structures, model, seed):
    settings = Settings(env=RNA_DESIGN, env_kwargs={"targets": list(structures)})
    recipe = EnvRecipe(settings, Source(), describe(make_env(settings, Source())))
    return Player(recipe, Proposals(recipe.facts.action, model, random.Random(seed)))


def chain(player, problem, steps, pool):
    """Return whether it solved the problem, and what it found."""
    best = anneal(player, problem, steps, pool)
    target = player.env.unwrapped.targets[problem].structure
    assert not best.solved or folds_into(best.info["solution"], target)
    return best.solved, Discovery(problem, player.as_array(best.actions), best.total)


def pooled(found):
    return varied(sorted(found, key=lambda each: -each.total))


def general(options):
    for name in ("Salesman", "Knapsack"):
        for seed in range(options.seeds):
            env = getattr(design_problems, name)(instance=seed)
            scores = {"optimum": env.optimum(), "random": restarts(env, options.steps, seed)}
            for objective in options.objectives:
                settings = {"objective": objective, "env_steps": options.steps}
                with tempfile.TemporaryDirectory() as workspace:
                    status = kinlore.train(
                        f"design_problems:{name}", workspace=workspace, seed=seed, workers=1,
                        settings=settings | {"env_kwargs.instance": seed}, quiet=True,
                    )  # fmt: skip
                # A policy study is credited with the best episode that it verified.
                agent = status.best.mean_return if status.best else -np.inf
                scores[objective] = max(status.corpus.best_return or -np.inf, agent)
            print(name, seed, *(f"{key} {value:.3f}" for key, value in scores.items()), flush=True)


def restarts(env, steps, seed):
    rng, best, total = random.Random(seed), -np.inf, 0.0
    env.reset(seed=0)
    for _ in range(steps):
        _, reward, done, _, _ = env.step(rng.choice(env.action_masks().nonzero()[0].tolist()))
        total += reward
        if done:
            best, total = max(best, total), 0.0
            env.reset(seed=0)
    return best


def _inverse_fold(structure, seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)  # It cannot be interrupted, so this kills it.
    rng = random.Random(0)
    while True:
        start = "".join(rng.choices("ACGU", k=len(structure)))
        sequence, distance = RNA.inverse_fold(start, structure)
        if distance == 0 and folds_into(sequence, structure):
            return


def inverse(options):
    """Each puzzle gets the same CPU seconds from both, and is given up after those."""
    puzzles, theirs, ours = read_puzzles(options.file), [], []
    player = player_for(puzzles.values(), ProposalModel(), 0)
    for problem, (number, structure) in enumerate(puzzles.items()):
        arguments = structure, options.seconds
        process = multiprocessing.get_context("fork").Process(target=_inverse_fold, args=arguments)
        process.start()
        process.join()
        theirs += [number] * (process.exitcode == 0)
        deadline, solved, pool, steps = time.process_time() + options.seconds, False, [], 1500
        while not solved and time.process_time() < deadline:
            solved, found = chain(player, problem, steps, pool)
            pool, steps = pooled([*pool, found]), int(1.5 * steps)
        ours += [number] * (solved and time.process_time() < deadline)
    print(f"inverse_fold: {halves(theirs)}\nkinlore: {halves(ours)}")


def learning(options):
    """Compare what the puzzles cost that both solve."""
    puzzles = {n: s for n, s in read_puzzles(options.file).items() if len(s) <= options.longest}
    costs = {}
    for name, model in (("on", ProposalModel()), ("off", NoLearning())):
        player, costs[name] = player_for(puzzles.values(), model, 0), {}
        rna._fold.cache_clear()
        for problem, number in enumerate(puzzles):
            before = np.array([rna._fold.cache_info().misses, player.steps_taken])
            if chain(player, problem, options.steps, [])[0]:
                costs[name][number] = [rna._fold.cache_info().misses, player.steps_taken] - before
    both = costs["on"].keys() & costs["off"].keys()
    for name, own in costs.items():
        folds, steps = sum(own[number] for number in both)
        print(
            f"Learning {name}: {halves(list(own))} of {len(puzzles)}. The {len(both)} that both "
            f"solve took {folds:,} folds and {steps:,} steps."
        )


def sharing(options):
    """Hosts take equal turns. Each keeps its own model, so only the pool differs."""
    puzzles = read_puzzles(options.file)
    for shares in (True, False):
        solved = [
            _fleet_solves(puzzles[number], seed, shares, options)
            for number in options.puzzles
            for seed in range(options.seeds)
        ]
        print(f"{'A pool' if shares else 'Nothing'} shared: {sum(solved)} of {len(solved)} runs")


def _fleet_solves(structure, seed, shares, options):
    seeds = (derive_seed(seed, host) for host in range(options.hosts))
    players = [player_for([structure], ProposalModel(), each) for each in seeds]
    pools = [[] for _ in players]
    for _ in range(options.generations):
        for host, player in enumerate(players):
            solved, found = chain(player, 0, options.steps, pools[host])
            if solved:
                return True
            pools[host] = pooled([*pools[host], found])
        if shares:
            pools = [pooled([found for pool in pools for found in pool])] * options.hosts
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    defaults = {
        general: {"steps": 200_000, "seeds": 3, "objectives": ["discovery", "policy"]},
        inverse: {"seconds": 60.0},
        learning: {"steps": 8000, "longest": 400},
        sharing: {"puzzles": [58, 66], "seeds": 3, "hosts": 64, "generations": 8, "steps": 4000},
    }
    for run, own in defaults.items():
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        if run is not general:
            command.add_argument("file", type=Path)
        for name, value in own.items():
            many = isinstance(value, list)
            kind, count = type(value[0] if many else value), "+" if many else None
            command.add_argument(f"--{name}", type=kind, nargs=count, default=value)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
