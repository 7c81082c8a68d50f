"""Comparisons for design studies. Each takes a budget, and `eterna.py` has the main run.

    python benchmarks/design.py general --steps 50000
    python benchmarks/design.py inverse eterna100_puzzles.tsv --seconds 60
    python benchmarks/design.py learning eterna100_puzzles.tsv --estimates 0
    python benchmarks/design.py sharing eterna100_puzzles.tsv --puzzles 83 89 --hosts 64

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
from gymnasium import spaces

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


def player_for(structures, model, seed, hidden=()):
    settings = Settings(env=RNA_DESIGN, env_kwargs={"targets": list(structures)})
    recipe = EnvRecipe(settings, Source(), describe(make_env(settings, Source())))
    player = Player(recipe, Proposals(recipe.facts.action, model, random.Random(seed)))
    for hook in hidden:
        setattr(player.env.unwrapped, hook, None)
    return player


def chain(player, problem, steps, pool):
    """Return whether it solved the problem, and what it found."""
    best = anneal(player, problem, steps, pool)
    target = player.env.unwrapped.targets[problem].structure
    assert not best.solved or folds_into(best.info["solution"], target)
    return best.solved, Discovery(problem, player.as_array(best.actions), best.total)


def pooled(found):
    return varied(sorted(found, key=lambda each: -each.total))


def general(options):
    for name in options.problems:
        for seed in options.seeds:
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
                found = status.corpus.best_return, status.best and status.best.mean_return
                scores[objective] = max(each for each in found if each is not None)
            print(name, seed, *(f"{key} {value:.3f}" for key, value in scores.items()), flush=True)


def restarts(env, steps, seed):
    rng, best, total = random.Random(seed), -np.inf, 0.0
    env.reset(seed=0)
    for _ in range(steps):
        if hasattr(env, "action_masks"):
            action = rng.choice(env.action_masks().nonzero()[0].tolist())
        elif isinstance(env.action_space, spaces.Discrete):
            action = rng.randrange(env.action_space.n)
        else:
            action = [rng.uniform(-1, 1)]
        _, reward, done, _, _ = env.step(action)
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
    """Puzzles take turns, with ever longer chains. Folds on unsolved puzzles count too."""
    puzzles = {n: s for n, s in read_puzzles(options.file).items() if len(s) <= options.longest}
    for half, parity in (("odd", 1), ("even", 0)):
        own = [structure for number, structure in puzzles.items() if number % 2 == parity]
        for seed in range(options.seeds):
            off = _folds_at_each_success(own, NoLearning(), seed, options, len(own))
            on = _folds_at_each_success(own, ProposalModel(), seed, options, len(off))
            count = min(len(on), len(off))
            print(
                f"Seed {seed}: solving {count} of the {len(own)} {half} puzzles takes "
                f"{on[count - 1]:,} folds with learning, and {off[count - 1]:,} without."
            )


def _folds_at_each_success(structures, model, seed, options, enough):
    hidden = [] if options.estimates else ["estimate_actions"]
    player, folds = player_for(structures, model, seed, hidden), []
    pools = {problem: [] for problem in range(len(structures))}
    rna._fold.cache_clear()
    for turn in range(options.rounds):
        for problem, pool in list(pools.items()):
            solved, found = chain(player, problem, 2000 * 2**turn, pool)
            pools[problem] = pooled([*pool, found])
            if solved:
                del pools[problem]
                folds.append(rna._fold.cache_info().misses)
            if len(folds) == enough:
                return folds
    return folds


def sharing(options):
    """Hosts take equal turns. Each keeps its own model, so only the pool differs."""
    puzzles = read_puzzles(options.file)
    for shares in (True, False):
        solved = [
            _fleet_solves(puzzles[number], seed, shares, options)
            for number in options.puzzles
            for seed in range(options.seeds)
        ]
        count = f"{sum(map(bool, solved))} of {len(solved)} runs, in generations {solved}"
        print(f"{'A pool' if shares else 'Nothing'} shared: {count}", flush=True)


def _fleet_solves(structure, seed, shares, options):
    seeds = (derive_seed(seed, host) for host in range(options.hosts))
    hidden = [] if options.estimates else ["estimate_actions"]
    players = [player_for([structure], ProposalModel(), each, hidden) for each in seeds]
    pools = [[] for _ in players]
    for generation in range(1, options.generations + 1):
        for host, player in enumerate(players):
            solved, found = chain(player, 0, options.steps, pools[host])
            if solved:
                return generation
            pools[host] = pooled([*pools[host], found])
        if shares:
            pools = [pooled([found for pool in pools for found in pool])] * options.hosts
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    defaults = {
        general: {
            "steps": 50_000, "seeds": [10, 11], "objectives": ["discovery", "policy"],
            "problems": ["Salesman", "Knapsack", "Colouring", "Deadlines", "Springs"],
        },
        inverse: {"seconds": 60.0},
        learning: {"rounds": 2, "longest": 120, "seeds": 2, "estimates": 1},
        sharing: {
            "puzzles": [83, 89], "seeds": 3, "hosts": 64, "generations": 6, "steps": 1000,
            "estimates": 1,
        },
    }  # fmt: skip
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
