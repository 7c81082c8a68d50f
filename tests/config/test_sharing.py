import json
import random
import string
from pathlib import Path

import numpy as np
import pytest
from support import SOURCE

from kinlore.config import sharing, values
from kinlore.config.environment import Registration, Source
from kinlore.config.settings import Settings

OWN = "private_envs:Licensed-v0"


def share(env=OWN, source=SOURCE, **settings):
    return sharing.shared(Settings(env=env, **settings), source)


@pytest.mark.parametrize(
    ("env", "name", "value", "is_shared"),
    [
        (OWN, "length", 12_345, True),
        (OWN, "max_tokens", 4096, True),
        (OWN, "rewards", {0: 50, (1, 2): -1.5}, True),
        (OWN, "rewards", {"gold": 1, "walls": (True, None)}, True),
        (OWN, "grid", np.eye(2), True),
        (OWN, "level", "hard", True),
        (OWN, "size", "8x8", True),
        (OWN, "data", "data/prices.csv", True),
        (OWN, "data", Path("data/prices.csv"), True),
        (OWN, "key_file", "data/prices.csv", True),
        ("FrozenLake-v1", "desc", ["SFFF", "FHFG"], True),
        ("ale_py:ALE/Pong-v5", "obs_type", "grayscale", True),
        (OWN, "level", "swordfish", False),
        (OWN, "password", "hard", False),
        (OWN, "password", 123456, False),
        (OWN, "auth", {"a": 123456}, False),
        (OWN, "db", {"port": 5432, "pin": 4321}, False),
        (OWN, "db", "postgres://ada:pw@db/prices", False),
        (OWN, "quota", {"sk-live-1234": 5}, False),
        (OWN, "names", np.array(["sk-live-1234"]), False),
        (OWN, "data", "data/absent.csv", False),
        (OWN, "data", "/", False),
        (OWN, "data", "~", False),
        (OWN, "data", Path(__file__), False),
        (OWN, "data", r"C:\Users\ada\prices.csv", False),
        (OWN, "data", "x\0" * 5000, False),
        ("Ant-v5", "xml_file", "/home/ada/ant.xml", False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_only_values_that_are_known_to_be_harmless_are_shared(env, name, value, is_shared):
    Path("data").mkdir()
    Path("data/prices.csv").touch()
    stored = values.encode(value, name)
    shared = share(env, env_kwargs={name: stored})
    assert shared.settings.env_kwargs == {name: stored if is_shared else sharing.LEFT_OUT}
    assert shared.left_out == (() if is_shared else (name,))


@pytest.mark.parametrize(
    ("word", "is_shared"),
    [("swordfish", False), ("marlin", False), ("tuna", False), ("bonds", True), ("Dense", True)],
)
def test_a_word_that_the_code_quotes_is_shared_only_as_a_declared_choice(word, is_shared):
    Path("market.py").write_text(
        'def make(phrase="swordfish", kind: Literal["bonds",\n "shares"] = "shares"):\n'
        '    mine: Literal["tuna"]\n'
        '    assert phrase in ("swordfish", "marlin")\n'
    )
    shared = share("market:make", Source(folders=(str(Path.cwd()),)), env_kwargs={"phrase": word})
    assert shared.left_out == (() if is_shared else ("phrase",))


def test_no_random_secret_is_shared_under_any_name_or_nesting():
    rng = random.Random(0)
    for _ in range(200):
        letters = rng.choice([string.ascii_lowercase, string.hexdigits, string.printable[:94]])
        secret = "".join(rng.choices(letters, k=rng.randint(6, 40)))
        value = secret
        for _ in range(rng.randint(0, 3)):
            value = rng.choice([[1, value], (value,), {"a": value}, {7: value}])
        shared = share(env_kwargs={rng.choice(["x", "level"]): values.encode(value, "x")})
        assert json.dumps(secret)[1:-1] not in shared.settings.model_dump_json()


def test_wrappers_registrations_folders_and_the_description_are_screened_and_can_be_filled():
    kwargs = {"api_key": "CANARY", "length": 3, "data": "/CANARY"}
    registration = Registration(
        entry_point="private_envs:Licensed", kwargs=kwargs, max_episode_steps=9
    )
    shared = share(
        "Mine-v0",
        Source(folders=("/CANARY",), cwd="/CANARY", registration=registration),
        description="CANARY",
        env_kwargs={"label": "Level 12", "data": None},
        wrappers=[{"private_envs.Logged": {"database": "CANARY"}}],
        share_arguments=["label"],
    )
    assert "CANARY" not in repr(shared)
    assert shared.left_out == ("Logged.database", "api_key")
    given = {"api_key": "mine", "Logged.database": "db", "label": "not asked for"}
    settings, source = sharing.filled(shared.settings, shared.source, given)
    assert settings.env_kwargs == {"label": "Level 12", "data": None}
    assert settings.wrappers == ({"private_envs.Logged": {"database": "db"}},)
    assert source.registration.kwargs == {"api_key": "mine", "length": 3}


def test_arguments_agree_whatever_was_left_out():
    ours = {"api_key": sharing.LEFT_OUT, "length": 3}
    for theirs in (ours, {"length": 3}, {"length": 3, "api_key": "x", "data": sharing.LEFT_OUT}):
        assert sharing.agree(theirs, ours)
        assert sharing.wrappers_agree([{"a.B": theirs}], [{"a.B": ours}])
    for theirs in ({}, {"length": 4}, {"length": 3, "more": None}, [], 7):
        assert not sharing.agree(theirs, ours)
        assert not sharing.wrappers_agree([{"a.B": theirs}], [{"a.B": ours}])
