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
    "wild bird": (["lr=7"], 6, 1e-2),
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
    return [item[field] for item in found.items if item[field] != "study"]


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
        ("NOT tags:*", [3, 5, 7, 9]),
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
        ("learner.lr=0.0005", [1]),
        ("lr = 5e-4 OR lr:2e-3", [1, 3]),
        ("seed>7 AND seed <= 9", [8, 9]),
        ("velvet AND seed!=0", [1]),
        ("velvet -seed==0", [1]),
        ("env_kwargs.g >= -1", [0, 1]),
        ("env_kwargs.g:(>-3 AND <-1)", [2]),
        ('name="red velvet" OR name=wild*', [0, 5, 6]),
        ("created<2020-04-25 env=toy_envs:Corridor-v0", [0]),
        ("env_kwargs.g:[-9 to -8]", [8, 9]),
        ("tags:lr=7", [6]),
        ("lr=7", [6]),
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


def found_by(served, query, among="studies", **options):
    with served.workspace.database.reading() as connection:
        return search(served.workspace, connection, among, query, **{"limit": 100} | options)


@pytest.mark.parametrize(
    ("query", "as_lucene_reads_it", "hint"),
    [
        ("velvet and cakes", "velvet OR cakes", "write AND"),
        ("velvet not cakes", "velvet OR cakes", "write NOT"),
        ("seed:[3 TO 1]", "nothing", "Write [1 TO 3]"),
        ("created:[2021-01-01 TO 2020-01-01]", "nothing", "Write [2020-01-01 TO 2021-01-01]"),
        ("lerner.lr=0.01", "nothing", "Did you mean 'learner.lr'"),
        ("1<seed<3", "nothing", "is only text"),
        ("env:cartpole seed:2", "env:cartpole OR seed:2", "joined by OR"),
        ("seed>1 seed<3", "seed:*", "joined by OR"),
        ("red AND cakes OR chocolate", "red AND cakes", "Bracket it"),
        ("\u201cred velvet\u201d", "nothing", "double quotes"),
    ],
)
def test_a_likely_slip_keeps_its_meaning_and_gets_a_hint(served, query, as_lucene_reads_it, hint):
    assert sorted(find(served, query)) == sorted(find(served, as_lucene_reads_it))
    assert hint in found_by(served, query).hints[0]
    assert found_by(served, as_lucene_reads_it).hints == []


def test_results_are_counted_and_sorted(served):
    assert find(served, "seed<4", sort="-lr") == [NAMES[index] for index in (3, 2, 1, 0)]
    assert find(served, "vanilla velvet", sort="name") == [NAMES[index] for index in (0, 4, 3, 1)]
    for offset in (0, 9, 30):
        found = found_by(served, "", limit=3, offset=offset)
        assert (found.total, found.is_exact) == (len(CAKES) + 1, True)
    cut = found_by(served, "* " * 60, "attempts", limit=3, count_steps=0)
    assert not cut.is_exact and 3 < cut.total < found_by(served, "", "attempts").total
    with pytest.raises(InputError, match=r"no field 'sead' to sort by\. Did you mean 'seed'"):
        find(served, "", sort="-sead")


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
        ("gamma=0.9", "learner.gamma or learner.novelty.gamma", 0),
        ("a return>high", "holds numbers", 2),
        ("env:'CartPole-v1'", "needs double quotes", 4),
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
PIECES += [
    "!",
    "&&",
    ">",
    "seed:",
    "created:",
    "tags:",
    "plain_ppo:",
    "env_kwargs.",
    "seed",
    " to ",
]


@settings(max_examples=400)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_a_query_or_bad_input(served, pieces):
    try:
        assert set(find(served, "".join(pieces))) <= set(CAKES)
    except InputError as error:
        assert "^" in str(error)
