import re

from support import ROOT, recipe_for

from kinlore.config.keys import KEYS, flatten
from kinlore.config.request import read_request
from kinlore.config.resolve import check, default_name, identity, resolve

FACTS = recipe_for("CartPole-v1").facts


def name_of(given):
    given = {"env": "CartPole-v1", **given}
    return default_name("x", resolve(given, FACTS).seed, identity(given, FACTS))


def test_the_name_ignores_the_budget_and_restated_defaults():
    assert name_of({}) == name_of({"env_steps": 5}) == name_of({"learner.gamma": "0.99", "seed": 0})


def test_any_other_change_gives_another_name():
    changes = [
        {},
        {"seed": 1},
        {"learner.lr": 0.1},
        {"env_kwargs.a": None},
        {"population.generations": 1},
    ]
    assert len({name_of(change) for change in changes}) == len(changes)


def test_resolved_settings_resolve_to_themselves():
    settings = resolve({"env": "CartPole-v1", "learner.lr": 1e-5}, FACTS)
    assert resolve(flatten(settings.plain()), FACTS) == settings
    assert settings.population.mutate["lr"].range == (3.333e-7, 3e-4)


def test_plain_ppo_is_one_agent_with_no_corpus():
    settings = resolve({"env": "CartPole-v1", "plain_ppo": True, "population.size": 8}, FACTS)
    assert (settings.population.size, settings.population.selection, settings.corpus.enabled) == (
        1,
        False,
        False,
    )


def test_the_manual_lists_exactly_the_settings_that_exist():
    listed = re.findall(
        r"(?m)^\| `([a-z_.]+)` \|",
        (ROOT / "docs" / "settings.md").read_text().partition("## The study")[2],
    )
    assert sorted(listed) == sorted(KEYS)


def test_an_id_without_sticky_actions_gains_none():
    def stickiness(study, **settings):
        return check(read_request(study, {"atari": settings}).given).atari.sticky_actions

    assert stickiness("PongNoFrameskip-v4") == 0
    assert stickiness("PongNoFrameskip-v4", sticky_actions=0.1) == 0.1
    assert stickiness("ALE/Pong-v5") == 0.25
