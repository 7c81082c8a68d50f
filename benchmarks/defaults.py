"""Train from bare ids, with the defaults and with one setting changed beside them."""

import argparse
import statistics

from scoring import describe_machine, train_and_score

from kinlore.config.request import parse_assignments

EPISODES = 100


def run(env: str, seed: int, assignments: list[str]) -> str:
    status, returns = train_and_score(
        env, parse_assignments(assignments) | {"seed": seed}, EPISODES
    )
    return f"{statistics.fmean(returns):.4g} ({status.seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["CartPole-v1", "Pendulum-v1", "Taxi-v4"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", help="a budget other than the default")
    parser.add_argument(
        "--versus", nargs="*", default=["corpus.enabled=false"], metavar="KEY=VALUE"
    )
    options = parser.parse_args()
    budget = [f"env_steps={options.steps}"] if options.steps else []
    variants = [budget, *([*budget, change] for change in options.versus)]
    print(
        f"{describe_machine()}\n\n| Environment | Defaults |",
        *(f"{change} |" for change in options.versus),
    )
    print("|---" * (1 + len(variants)) + "|")
    for env in options.envs:
        cells = [
            ", ".join(run(env, seed, variant) for seed in options.seeds) for variant in variants
        ]
        print(f"| {env} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
