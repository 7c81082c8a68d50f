"""Groups of seeds scored afresh, on held-out instances and against the user's own policy."""

import base64
import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import USER_CODE, Bench, cli, recipe_for

from kinlore import InputError, WorkError
from kinlore.api import demonstrations
from kinlore.api.baselines import find_policy
from kinlore.api.demonstrations import read_demonstrations
from kinlore.api.evaluation import Evaluator
from kinlore.api.results import evaluate_named
from kinlore.cli.results_text import describe_evaluation
from kinlore.corpus.discovery import unpack_discoveries
from kinlore.corpus.verify import verify
from kinlore.envs.registry import open_real
from kinlore.envs.standalone import as_recorded
from kinlore.units.runners.baseline import answer_baseline

GUESS = "rule_envs:Guess"
SMALL = {"env_steps": 512, "population.generations": 1, "plain_ppo": True, "population.size": 1}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    path = tmp_path_factory.mktemp("guesses")
    for seed in (1, 2):
        Bench(GUESS, SMALL | {"seed": seed}, path, f"guess-s{seed}").run()
    Bench(GUESS, SMALL | {"seed": 3}, path, "guess-s3")
    return path


def test_a_group_and_a_baseline_play_the_same_episodes(runs):
    found = evaluate_named(
        runs, "guess", None, Evaluator(30, baseline=find_policy("rule_envs:informed"))
    )
    assert (found["over"], found["seeds"], found["unfinished"]) == ("seeds", 2, ["guess-s3"])
    for own in found["studies"]:
        prizes = [1 + seed % 3 for seed in range(own["seed"], own["seed"] + 30)]
        assert own["baseline"]["returns"] == prizes
        assert all(
            earned in (0, prize) for earned, prize in zip(own["returns"], prizes, strict=True)
        )
        assert own["difference"]["returns"] == list(np.subtract(own["returns"], prizes))
        low, high = own["difference"]["intervals"]["success"]
        assert low < own["success_rate"] - 1 < high
    assert found["studies"][0]["seed"] != found["studies"][1]["seed"]
    assert found["difference"]["mean_return"] == pytest.approx(found["mean_return"] - 2)
    assert "rule_envs:informed, on the same episodes:\n  mean return 2 " in describe_evaluation(
        found
    )
    with pytest.raises(InputError, match="--agent needs one study"):
        evaluate_named(runs, "guess", "g1-a0", Evaluator())


def test_results_shows_held_out_instances(runs):
    asked = ["--set", "env_kwargs.split=test", "--episodes", 30, "--seed", 0, "--csv", "r.csv"]
    policy = f"{USER_CODE / 'rule_envs.py'}:copy"
    printed = cli("results", "-w", runs, *asked, "--baseline", policy, "--json").stdout
    (found,) = json.loads(printed)["evaluations"]
    assert found["baseline"]["scores"] == {"return": 0, "length": 1, "success": 0}
    assert found["difference"]["mean_return"] == found["mean_return"] > 0
    rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    means = {(r["kind"], r["metric"]): float(r["value"]) for r in rows if not r["study"]}
    assert means["difference", "return"] == means["evaluation", "return"] == found["mean_return"]


def play(name):
    job = {"policy": f"rule_envs:{name}", "folders": [], "seeds": [0, 20], "most_steps": None}
    return [each["return"] for each in answer_baseline(recipe_for(GUESS), job)["measures"]]


def test_a_policy_that_draws_random_numbers_plays_an_episode_the_same_way_each_time():
    assert play("Guessing") == play("Guessing") != play("copy")


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        (
            "half",
            InputError,
            r"step 1 with seed 0.* returned 0.5, which is not an action of Discrete",
        ),
        ("needy", InputError, "'state'.* named info, mask, env"),
        ("cpy", InputError, "Did you mean 'copy'"),
        ("broken", WorkError, r"(?s)rule_envs.py.*KeyError: 'bid'"),
    ],
)
def test_a_faulty_policy_is_named(name, kind, message):
    with pytest.raises(kind, match=message):
        play(name)


def played(env, name, settings=None):
    recipe = as_recorded(recipe_for(env, {"max_episode_steps": 5} | (settings or {})))
    job = {"policy": f"rule_envs:{name}", "folders": [], "seeds": [0, 2], "most_steps": 100}
    episodes = unpack_discoveries(base64.b64decode(answer_baseline(recipe, job)["played"]))
    with open_real(recipe, 2) as again:
        assert [each.total for each in verify(again, episodes, tighten=False)] == [
            each.total for each in episodes
        ]
    return episodes[0].actions


def test_a_policy_s_continuous_actions_are_clipped():
    assert played("Pendulum-v1", "far_too_hard").tolist() == [[2]] * 5


def test_a_policy_gets_the_mask_and_must_keep_to_it():
    assert played("toy_envs:Masked-v0", "first_legal").max() == 1
    with pytest.raises(InputError, match="which the mask forbids"):
        played("toy_envs:Masked-v0", "forbidden")


def test_a_policy_plays_atari():
    assert played("ALE/Pong-v5", "paddle_up").tolist() == [[2]] * 5


@pytest.mark.parametrize(("text", "message"), [("act", "module:function"), ("a.py:f", "no file")])
def test_a_wrong_name_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        find_policy(text)


def test_a_policy_seeds_the_corpus_from_a_slot():
    Path("my_rule.py").write_text("def act(observation):\n    return observation['bit']\n")
    shown = read_demonstrations(Path("my_rule:act"), recipe_for(GUESS))
    assert [d.total for d in shown.discoveries] == [1 + d.seed % 3 for d in shown.discoveries]
    assert len(shown.discoveries) == 200 and "my_rule" not in sys.modules


def test_a_policy_that_cannot_be_repeated_cannot_seed_it(monkeypatch):
    monkeypatch.setattr(demonstrations, "_PLAYED_TWICE", 60)
    with pytest.raises(InputError, match="differently each time"):
        read_demonstrations(Path("rule_envs:unseeded"), recipe_for(GUESS))
