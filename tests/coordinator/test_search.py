import fnmatch
import re
import time
from pathlib import Path

import pytest
from fleet import Served
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select
from support import CORRIDOR, cli, cli_json

from kinlore import InputError
from kinlore.coordinator.schema import studies
from kinlore.coordinator.search.run import search
from kinlore.units.protocol import Evidence, Failure

DAY = 24 * 3600
CAKES = {
    # name: tags, seed, learning rate
    "red velvet": (["work"], 0, 1e-4),
    "velvet red cakes": (["work", "fun-stuff"], 1, 5e-4),
    "chocolate cake": (["fun", "stuff"], 2, 1e-3),
    "vanilla pudding": ([], 3, 2e-3),
    "Vanilla bake": (["home"], 2**62 + 1, 1e-5),
    "wildcard": ([], 5, 1e-2),
    "wild bird": ([], 6, 1e-2),
    "c++ 1:1 (100%)": ([], 7, 1e-2),
    "'; DROP TABLE studies; --": (["<b>"], 8, 1e-2),
    "Éclair": ([], 9, 1e-2),
}
FIRST_CREATED = 1587729413.488


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    served = Served(CORRIDOR, {"corpus.solved_seeds": 1}, tmp_path_factory.mktemp("cakes"))
    host = served.host("ada")
    failure = Failure.of("disk_full", "It was full.")
    host.coordinator.fail(host.claim().attempt, failure, Evidence(log="in the pantry"))
    served.run(host)
    with served.workspace.database.writing() as connection:
        model = dict(connection.execute(select(studies)).mappings().one(), id=None, served=False)
        for index, (name, (tags, seed, lr)) in enumerate(CAKES.items()):
            own = model["settings"] | {"env": "CartPole-v1" if index < 2 else "ALE/Pong-v5"}
            own |= {
                "seed": seed,
                "learner": own["learner"] | {"lr": lr},
                "env_kwargs": {"g": -index},
            }
            row = {
                "name": name,
                "tags": tags,
                "settings": own,
                "created_at": FIRST_CREATED + index * DAY,
            }
            connection.execute(studies.insert(), model | row | {"state": "running"})
    return served


def find(served, query, among="studies", field="name", **options):
    with served.workspace.database.reading() as connection:
        found = search(served.workspace, connection, among, query, limit=100, **options)
    return [item[field] for item in found if item[field] != "study"]


NAMES = list(CAKES)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("velvet", [0, 1]),
        ("velv", []),
        ("*:* AND velvet", [0, 1]),
        ('"red velvet"', [0]),
        ('env:"CartPole-v1"', [0, 1]),
        ("env:ALE/Pong-v5 AND seed:3", [3]),
        ("wild*", [5, 6]),
        ("wild?ard", [5]),
        ("wild*rd", [5]),
        ("cake~", [1, 2, 4]),
        ("cake~0", [2]),
        ('tags:(+work -"fun-stuff")', [0]),
        ('tags:"fun stuff"', [1]),
        ("NOT tags:*", [3, 5, 6, 7, 9]),
        ("learner.lr:[1e-4 TO 1e-3]", [0, 1, 2]),
        ("learner.lr:{1e-4 TO 1e-3}", [1]),
        ("learner.lr:<1e-4", [4]),
        ("name:{A TO V}", [0, 2, 7]),
        (f"seed:{2**62 + 1} seed:{2**62}", [4]),
        ("env_kwargs.g:-2 env_kwargs.g:[-9 TO -8]", [2, 8, 9]),
        ("corpus.enabled:false", []),
        ("created:[1587729413488 TO *] AND seed:[0 TO 1]", [0, 1]),
        ("properties.timestamp:{1587729413488 TO 2020-04-26]", [1, 2]),
        ('created:2020-04-25 created:["2020-05-03T13:00+02:00" TO *]', [1, 9]),
        ("properties.title:pudding", [3]),
        ('(chocolate OR vanilla) NOT "vanilla pudding"', [2, 4]),
        ("state:paused AND éCLAIR", [9]),
        (r"c\+\+", [7]),
        (r"name:1\:1 AND \(100%\)", [7]),
        (r"wild\*", []),
        ('"\'; DROP TABLE studies; --" OR name:_', [8]),
    ],
)
def test_the_syntax(served, query, expected):
    assert sorted(find(served, query)) == sorted(NAMES[index] for index in expected)


def test_boosts_order_the_results(served):
    assert find(served, '"red velvet"^4 chocolate^2') == ["red velvet", "chocolate cake"]
    assert find(served, '"red velvet"^2 chocolate^4') == ["chocolate cake", "red velvet"]
    assert find(served, "+velvet tags:fun")[0] == "velvet red cakes"
    assert find(served, "+velvet (seed:0)^0.5")[0] == "red velvet"


def test_the_other_kinds(served):
    assert find(served, "pantry AND account:ada", "attempts", "cause") == ["disk_full"]
    assert find(served, "failed:1 AND credit:>0", "hosts") == ["host-0"]
    assert find(served, "generation:3 AND merged", "agents") == ["g3-merged"]
    assert set(find(served, "origin:scout", "discoveries", "host")) == {"host-0"}
    assert find(served, "pantry", "attempts", "id", as_shown=lambda text: "hidden") == []


@pytest.mark.parametrize(
    ("query", "message", "place"),
    [
        ("red AND (velvet", "ends too soon", 15),
        ('red "velvet', "quote is not closed", 4),
        ("red ) velvet", "cannot stand here", 4),
        ("a lerner.lr:3", "Did you mean 'learner.lr'", 2),
        ("seed:many", "holds numbers", 5),
        ("created:[yesterday TO *]", "or a date", 8),
        ("a && b", "Write AND", 2),
        ("a !b", "Write NOT", 2),
        ("a^1.2.3", "needs a number", 1),
        ("/r.d/", "not supported", 0),
        ("(" * 20 + "a" + ")" * 20, "may nest 12 deep", 12),
        ("a " * 65, "may have 64 terms", 35),
    ],
)
def test_a_wrong_query_is_pointed_at(served, query, message, place):
    with pytest.raises(InputError, match=message) as refusal:
        find(served, query)
    assert str(refusal.value).splitlines()[-1] == " " * (2 + place) + "^"


def test_the_command(served):
    where = ["-w", served.workspace.path]
    assert [study["name"] for study in cli_json("search", "-seed:[1 TO *] red", *where)] == NAMES[
        :1
    ]
    assert "disk_full" in cli("search", "state:failed", "--in", "attempts", *where).stdout
    assert "2,000 characters" in cli("search", "a" * 2001, *where, code=2).stderr
    assert not Path("runs").exists()


def test_no_term_is_slow_and_a_slow_search_is_stopped(served):
    served.write(lambda study: study.update(tags=["a" * 20_000]))
    assert find(served, "tags:" + "a*" * 900 + "b", seconds=20) == []
    served.write(lambda study: study.update(tags=[]))
    with pytest.raises(InputError, match="took over"):
        find(
            served, "x " * 60, "attempts", "id", seconds=0, as_shown=lambda t: time.sleep(1e-4) or t
        )


def leaves():
    def word(text, field):
        def holds(name):
            texts = {"name:": [name], "tags:": CAKES[name][0]}[field]
            return any(fnmatch.filter(re.findall(r"\w+", each.lower()), text) for each in texts)

        return field + text, holds

    def seeds(low, high, closed):
        ends = "[]" if closed else "{}"
        wanted = range(low + (not closed), high + closed)
        return f"seed:{ends[0]}{low} TO {high}{ends[1]}", lambda name: CAKES[name][1] in wanted

    texts = st.sampled_from(["red", "work", "fun", "vanilla", "wild"]) | st.text(
        "acekl*?", min_size=2, max_size=5
    )
    numbers = st.integers(-2, 9)
    return st.builds(word, texts, st.sampled_from(["name:", "tags:"])) | st.builds(
        seeds, numbers, numbers, st.booleans()
    )


def joined(word, parts):
    test = all if word == "AND" else any
    return f"({f' {word} '.join(q for q, _ in parts)})", lambda n: test(
        holds(n) for _, holds in parts
    )


def clauses(marked):
    def holds(name):
        by = {mark: [test(name) for m, (_, test) in marked if m == mark] for mark in ("+", "-", "")}
        return all(by["+"]) and not any(by["-"]) and bool(by["+"] or not by[""] or any(by[""]))

    return f"({' '.join(mark + query for mark, (query, _) in marked)})", holds


def branches(inner):
    marked = st.lists(st.tuples(st.sampled_from(["+", "-", ""]), inner), min_size=1, max_size=3)
    return (
        st.builds(joined, st.sampled_from(["AND", "OR"]), st.lists(inner, min_size=2, max_size=3))
        | st.builds(clauses, marked)
        | inner.map(lambda part: (f"(NOT {part[0]})^2", lambda name: not part[1](name)))
    )


@settings(max_examples=300)
@given(query=st.recursive(leaves(), branches, max_leaves=6))
def test_any_query_finds_what_a_plain_evaluation_does(served, query):
    text, holds = query
    assert set(find(served, text)) == set(filter(holds, CAKES)), text


PIECES = [*'()[]{}"*?~^+-:\\/<=1a ', " TO ", " AND ", " NOT ", "9e999", "\0", "\udc80"]
PIECES += ["seed:", "created:", "tags:", "plain_ppo:", "env_kwargs."]


@settings(max_examples=400)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_a_query_or_bad_input(served, pieces):
    try:
        assert set(find(served, "".join(pieces))) <= set(CAKES)
    except InputError as error:
        assert "^" in str(error)
