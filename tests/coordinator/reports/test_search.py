import fnmatch
import re
from pathlib import Path

import pytest
from fleet import Served
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select
from support import CORRIDOR, ROOT, cli, cli_json

from kinlore import InputError
from kinlore.coordinator.reports.search.run import search
from kinlore.coordinator.store.schema import studies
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
        ("env_kwargs.g:>=-1", [0, 1]),
        ("env_kwargs.g:< -8 env_kwargs.g:-2^3 seed:[+3 TO +3]", [2, 3, 9]),
        ("seed:>=2M seed:[1,000 TO 300k]", [4]),
        ("velvet OR chocolate -cakes", [0, 2]),
        ("velvet -cakes OR chocolate", [0, 2]),
        ("red AND cakes OR chocolate", [1]),
        ("red && !cakes", [0]),
        ("chocolate - pudding", [2, 3]),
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


@pytest.mark.parametrize(
    ("query", "message", "place"),
    [
        ("red AND (velvet", "ends too soon", 15),
        ('red "velvet', "quote is not closed", 4),
        ("red ) velvet", "cannot stand here", 4),
        ("a lerner.lr:3", "Did you mean 'learner.lr'", 2),
        ("seed:many", "holds numbers", 5),
        ("created:[yesterday TO *]", "or a date", 8),
        ("a && !b || seed:x", "holds numbers", 16),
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


def test_the_examples_in_the_docs_are_queries(served):
    page = (ROOT / "docs" / "dashboard.md").read_text(encoding="utf-8")
    rows = page.partition("| Syntax |")[2].partition("\n\n")[0].splitlines()
    examples = [query for row in rows[2:] for query in re.findall("`(.+?)`", row.split(" | ")[1])]
    assert "return:>=-5" in examples
    for query in examples:
        assert set(find(served, query)) <= set(CAKES)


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
        find(served, "x " * 60, seconds=-1)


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


def clauses(parts):
    """Lucene's classic parser, which settles each clause as it reads from left to right."""
    text, read = "", []
    for joiner, mark, (query, test), boost in parts:
        joiner = joiner if read else ""
        both = joiner.strip() in ("AND", "&&")
        if both and read[-1][0] != "-":
            read[-1][0] = "+"
        read.append(["-" if mark in ("-", "NOT ", "!") else "+" if mark or both else "", test])
        text += joiner + mark + query + boost

    def holds(name):
        by = {mark: [test(name) for m, test in read if m == mark] for mark in ("+", "-", "")}
        return all(by["+"]) and not any(by["-"]) and bool(by["+"] or not by[""] or any(by[""]))

    return f"({text})", holds


def branches(inner):
    joiners = st.sampled_from([" ", " AND ", " OR ", " && ", " || "])
    marks = st.sampled_from(["", "", "", "+", "-", "NOT ", "!"])
    part = st.tuples(joiners, marks, inner, st.sampled_from(["", "", "^2"]))
    return st.builds(clauses, st.lists(part, min_size=1, max_size=4))


@settings(max_examples=300)
@given(query=st.recursive(leaves(), branches, max_leaves=8))
def test_any_query_finds_what_a_plain_evaluation_does(served, query):
    text, holds = query
    assert set(find(served, text)) == set(filter(holds, CAKES)), text


PIECES = [*'()[]{}"*?~^+-:\\/<=1a ', " TO ", " AND ", " NOT ", "9e999", "\0", "\udc80"]
PIECES += ["!", "&&", ">", "seed:", "created:", "tags:", "plain_ppo:", "env_kwargs."]


@settings(max_examples=400)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_a_query_or_bad_input(served, pieces):
    try:
        assert set(find(served, "".join(pieces))) <= set(CAKES)
    except InputError as error:
        assert "^" in str(error)
