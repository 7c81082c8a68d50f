"""The RNA environment, its estimates and its files of targets."""

import random
import re
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import RNA
from gymnasium.utils.env_checker import check_env

from kinlore.base.errors import InputError
from kinlore.envs import bundled  # noqa: F401 (registers the environment)
from kinlore.envs.bundled.rna import rivals
from kinlore.envs.bundled.rna.drawing import draw_fold
from kinlore.envs.bundled.rna.energy import loop_energy, tables
from kinlore.envs.bundled.rna.structure import BASES, Target, pair_table, pairs_of
from kinlore.envs.bundled.rna.targets import EXAMPLES, as_entries, read_targets

A, B = "(((....)))", "..((((...))))"
NAMED = [Target(A, "one"), Target(B, "two, too")]


def make(**kwargs):
    return gymnasium.make("kinlore/RNADesign-v0", **kwargs).unwrapped


def play(env, seed, rng):
    env.reset(seed=seed)
    actions, ended = [], False
    while not ended:
        actions.append(rng.choice(np.flatnonzero(env.action_masks())))
        _, reward, ended, _, info = env.step(actions[-1])
    return actions, reward, info


def test_it_is_a_plain_gymnasium_environment():
    check_env(make(), skip_render_check=True)


def test_success_is_viennarnas_fold():
    env, rng, outcomes = make(), random.Random(0), set()
    for seed in range(40):
        actions, reward, info = play(env, seed, rng)
        solved = RNA.fold(info["solution"])[0] == EXAMPLES[seed % 5]["structure"]
        assert info["is_success"] == solved == (reward == 0)
        assert env.score_actions(actions) == (reward, info)
        outcomes.add(solved)
    assert outcomes == {True, False}


def test_even_masked_actions_obey_the_constraint():
    env = make(targets=[{"structure": A, "constraint": "GRNtuWNNYC"}])
    for action in range(10):
        env.reset(seed=0)
        *_, last = [env.step(action) for _ in range(7)]
        assert re.fullmatch("G[AG].UU[AU]..[CU]C", last[4]["solution"])


def test_the_tables_give_viennarnas_energies():
    rng, (values, offsets) = random.Random(0), tables()
    for _ in range(100):
        sequence = "".join(rng.choices(BASES, k=70))
        structure, energy = RNA.fold(sequence)
        partners, total = pair_table(structure), 0
        for loop in [(-1, 70), *pairs_of(partners)]:
            constant, terms = loop_energy(partners, *loop)
            digits = ["".join(str(BASES.index(sequence[at])) for at in t.positions) for t in terms]
            total += constant + sum(
                values[offsets[term.table] + int(index, 4)]
                for term, index in zip(terms, digits, strict=True)
            )
        assert total == round(100 * energy)


def test_a_misfold_that_was_scored_is_foreseen(monkeypatch):
    monkeypatch.setattr(rivals, "_MOST_RIVALS", 20)  # So that some are forgotten.
    env, rng = make(), random.Random(1)
    lists = [play(env, 3, rng)[0] for _ in range(30)]
    env.reset(seed=3)
    for actions in lists:
        env.estimate_actions(actions)
        assert not env.score_actions(actions)[1]["is_success"]
        assert not env.estimate_actions(actions)[1]
        assert len(env.step_faults()) == len(actions)


def test_the_drawing_marks_wrong_and_missing_pairs():
    svg = ElementTree.fromstring(draw_fold("GGGAAAACCCA", "((.......))", "(((....)))."))
    lines = {path.get("class"): path.get("d").count("L") for path in svg.findall("{*}path")}
    assert lines == {"target pair": 0, "wrong pair": 3, "missing pair": 2}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.txt", f"# mine\r\n{A}\r\n\r\n {B} \r\n", [Target(A), Target(B)]),
        ("t.fa", f">one\n{A}\n> two, too\n{B[:6]}\n{B[6:]} ( -1.20)\n", NAMED),
        ("t.fa", f">one\ngnnnnnnnnc\n{A}\n", [Target(A, "one", "GNNNNNNNNC")]),
        ("t.csv", f'\ufeffid,Name,structure\n1,one,{A}\n2,"two, too",{B}\n,,\n', NAMED),
        ("t.csv", f"sep=;\nname;fold\none;{A}\ntwo, too;{B}\n", NAMED),
        ("t.csv", f"My targets\n\nname;fold\none;{A}\ntwo, too;{B}\n", NAMED),
        ("t.csv", f"name,fold,note\none,{A},a\tb;\n", NAMED[:1]),
        ("t.csv", f"fold,sequence\n{A},GGGAAAACCC\n", [Target(A)]),
        ("t.csv", f"{A},GNNNNNNNNC\n", [Target(A, None, "GNNNNNNNNC")]),
        ("t.tsv", f"one\t{A}\ntwo, too\t{B}\n", NAMED),
        ("t.tsv", f"#\tfold\tIUPAC\n1\t{A}\tGNNNNNNNNC\n", [Target(A, None, "GNNNNNNNNC")]),
    ],
)
def test_files_of_targets(name, text, expected):
    Path(name).write_bytes(text.encode())
    assert read_targets(name) == expected == read_targets(as_entries(expected))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f">ok\n{A}\n>bad\n(((....))\n", "line 4: the target 'bad' .*unbalanced"),
        (">knot\n((..[[..))..]]\n", "line 2: the target 'knot' .*pseudoknot"),
        (f"{A}\n\n(((..)))\n", "line 3: .*hairpin"),
        (f">c\n{A}\nANNNNNNNNA\n", "no pair form at 1 and 10"),
        (f">c\n{A}\nNNN\n", "constraint has 3"),
        (">empty\n", "'empty' has no structure"),
        (f"name,v1,v2\nx,{A},{B}\n", "'v1', 'v2'. Choose one with env_kwargs.column"),
        (f"name,fold\nx,{A}\ny,\n", "line 3: the target 'y'"),
        (f"name,fold\ny,\nx,{A}\n", "line 2: the target 'y'"),
        (f"x,(((..x.)))\ny,{A}\n", "line 1: the target 'x'"),
        (f"{A},GGGAAAACCC\n", "names its 2 columns"),
        ("\n", "0 targets"),
    ],
)
def test_bad_targets_are_refused_by_name_and_line(text, complaint):
    Path("targets.txt").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_targets("targets.txt")


def test_any_text_gives_targets_or_a_message():
    rng, pieces = random.Random(0), [A, B, ">", "\n", "\n", ",", "\t", '"', "#", " ", "N", "(", ";"]
    for _ in range(500):
        Path("t.txt").write_text("".join(rng.choices(pieces, k=rng.randrange(9))))
        try:
            found = read_targets("t.txt")
        except InputError as error:
            found = None
            complaint = str(error)
        assert found or "t.txt" in complaint
