import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kinlore import InputError
from kinlore.base.formatting import count
from kinlore.config.request import parse_assignments, read_request
from kinlore.config.resolve import check
from kinlore.config.study_file import read_study_file
from kinlore.config.yaml_text import parse_yaml, to_yaml

STUDY = "env: CartPole-v1\ndescription: café  # naïve\nenv_steps: 2e6\nlearner:\n  lr: 3e-4\n"


def read(data):
    Path("study.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return check(read_request("study.yaml").given)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    [
        "utf-8",
        "utf-8-sig",
        "utf-16",
        "utf-16-le",
        "utf-16-be",
        "utf-32",
        "utf-32-le",
        "utf-32-be",
        "cp1252",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    settings = read(STUDY.replace("\n", newline).encode(encoding))
    assert (settings.description, settings.env_steps, settings.learner.lr) == (
        "café",
        2_000_000,
        3e-4,
    )


@pytest.mark.parametrize("blank", ["\t", "\xa0"])
def test_tabs_and_no_break_spaces_are_blanks(blank):
    assert read(STUDY.replace(" ", blank)) == read(STUDY)


@pytest.mark.parametrize("row", [" .λ0.9 ", "é→é", "┌·▒·┌ ·┌┌░·"])
def test_symbols_in_utf_8_are_not_taken_for_another_encoding(row):
    assert read(f'env: m:M\nenv_kwargs:\n  rows:\n  - "{row}"\n').env_kwargs["rows"] == [row]


def test_mixed_tabs_and_spaces_are_named_as_the_cause():
    with pytest.raises(InputError, match=r"line 4.*both tabs and spaces"):
        read("env: X\nlearner:\n\tlr: 0.1\n  epochs: 2\n")


@pytest.mark.parametrize(
    "text",
    [
        *("2e6", "2_000_000", "2000000.0", "2.0E+06", "'2e6'", "02000000", "2M", "2.0m", "2000k"),
        *("0.002B", "2,000,000", "2.000.000", "2 000 000", "2\u202f000\u202f000", "2'000'000"),
    ],
)
def test_spellings_of_a_number(text):
    assert read(f"env: X\nenv_steps: {text}").env_steps == 2_000_000
    assert check({"env": "X"} | parse_assignments([f"env_steps={text}"])).env_steps == 2_000_000
    assert check({"env": "X", "env_steps": text.strip("'")}).env_steps == 2_000_000


@given(st.integers(1, 10**11))
def test_a_count_that_kinlore_prints_reads_back(steps):
    assert check({"env": "X", "env_steps": f"{steps:,}"}).env_steps == steps
    printed = check({"env": "X", "env_steps": count(steps)}).env_steps
    assert printed == pytest.approx(steps, rel=0.005)


@pytest.mark.parametrize("key", ["env_steps", "population.size", "slice_seconds"])
def test_a_point_that_may_group_thousands_is_refused(key):
    for way in (
        lambda: read(f"env: X\n{key}: 1.000"),
        lambda: check({"env": "X"} | parse_assignments([f"{key}=1.000"])),
        lambda: check({"env": "X", key: "1.000"}),
    ):
        with pytest.raises(InputError, match=f"{key}: 1.000 is ambiguous.*Write 1 or 1000"):
            way()


def test_other_settings_read_their_own_kind_of_number():
    settings = read(
        "env: X\nslice_seconds: 1,800\nlearner.value_coef: 1.000\nseed: 9,007,199,254,740,993"
    )
    assert (settings.slice_seconds, settings.learner.value_coef) == (1800, 1)
    assert settings.seed == 2**53 + 1


@pytest.mark.parametrize("text", ["", "2026", "no", "1.50"])
def test_a_description_is_text(text):
    assert read(f"env: X\ndescription: {text}\ninfo_keys:\nwrappers:").description == text
    assert check({"env": "X"} | parse_assignments([f"description={text}"])).description == text
    assert check({"env": "X", "description": text or None}).description == text


@pytest.mark.parametrize("indent", ["  ", "\t", "\xa0\xa0"])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[\"#   #\", 'a,\tb:\xa0c']", ["#   #", "a,\tb:\xa0c"]),
        ("|\n>>#   #  \n>>  -\t#\n>>\t#\xa0", "#   #  \n  -\t#\n\t#\xa0\n"),
        ("|\t# A comment.\n>>wandb_key: abc", "wandb_key: abc\n"),
        ("a,\tb\xa0c  \t# A comment.", "a,\tb\xa0c"),
        ("[2M, 100.000, '1,000', !!str 5]", ["2M", 100.0, "1,000", "5"]),
        ("{0: 50, '1': 2, on: 3, 0.5: 4}", {0: 50, "1": 2, "on": 3, 0.5: 4}),
        ("{<<: [{a: 1}, {a: 2, b: 2}], c: 3}", {"a": 1, "b": 2, "c": 3}),
    ],
)
def test_no_repair_touches_a_value(indent, written, value):
    written = written.replace(">>", indent * 2)
    Path("study.yaml").write_bytes(f"env_kwargs:\n{indent}x: {written}\nenv: X\n".encode())
    assert read_study_file(Path("study.yaml")) == {"env_kwargs": {"x": value}, "env": "X"}


@given(st.text("ab #:,-|\t\xa0\n", max_size=12), st.sampled_from(["|", '"', "'", ">"]))
def test_a_quoted_or_block_value_is_what_yaml_says(text, style):
    document = yaml.dump({"a": {"b": text}}, default_style=style, allow_unicode=True)
    assert parse_yaml(document, "test") == {"a": {"b": text}}


@pytest.mark.parametrize("text", ["#ff0000", "#   #", "level #2"])
def test_an_option_has_no_comments(text):
    assert parse_assignments([f"env_kwargs.x={text}"]) == {"env_kwargs.x": text}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("text", ["Größe", "é", "“x” \u2013 €5", "encoding=cp1252 café"])
def test_accents_survive(encoding, text):
    assert read(f"env: X\ndescription: {text}\n".encode(encoding)).description == text


def test_env_kwargs_get_numbers_and_booleans_not_text():
    settings = read(
        "env: X\nenv_kwargs: {slippery: no, g: 1e1, map: 4x4, word: 'no', day: 2026-01-02}"
    )
    assert settings.env_kwargs == {
        "slippery": False,
        "g": 10.0,
        "map": "4x4",
        "word": "no",
        "day": "2026-01-02",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: X\nseed: 1\nseed: 2", "line 3: the key 'seed' is repeated from line 2"),
        ("env: X\nlearner: {lr: 1}\nlearner.lr: 2", "'learner.lr' is repeated"),
        ("env: X\nlearner: {gama: 1}", "'learner.gama'. Did you mean 'learner.gamma'"),
        ("env: X\nlr: 1", "Did you mean 'learner.lr'"),
        ("env: X\nlearner: {learning_rate: 1}", "Did you mean 'learner.lr'"),
        ("env: X\npopulaton: {size: 1}", "Did you mean 'population'"),
        ("env: X\nlearner: {algorithm: pop}", "'pop'. Did you mean 'ppo'"),
        ("env: X\ncorpus: {enabled: flase}", "Did you mean 'false'"),
        ("env: X\npopulation: {size: true}", "population.size must be a whole number"),
        ("env: X\npopulation: {size: 0}", "population.size cannot be 0"),
        ("env: X\nenv_steps: 1.5", "env_steps must be a whole number"),
        ("env: X\nenv_steps: 1,5M", "env_steps must be a whole number, not '1,5M'"),
        ("env: X\nstall_seconds: 0.5m", "stall_seconds must be a number"),
        ("env: X\nlearner.max_grad_norm: 1,500", "must be a number, not '1,500'"),
        ("env: X\nlearner.network.hidden: [1,024]", "line 2: inside brackets a comma ends"),
        ("env: X\nenv_kwargs: {a: {1: 0, 1.0: 0}}", "repeated"),
        ("env: X\nlearner: {lr: .nan}", "learner.lr cannot be nan"),
        ("env: X\nlearner: 3", "learner holds other settings"),
        ("env: X\npopulation: {metric: sucess}", "unknown metric 'sucess'. Did you mean 'success'"),
        ("env: X\npopulation: {mutate: {epochs: fixed}}", "'epochs' cannot be mutated"),
        ("env: X\npopulation: {mutate: {lr: [1, 2]}}", "give lr as {range"),
        ("env: X\npopulation: {mutate: {lr: {range: [2, 1]}}}", "in that order"),
        (
            "env: X\npopulation: {mutate: {gamma: {choices: [2]}}}",
            "not a legal value of learner.gamma",
        ),
        ("env: X\nwrappers: [{a.B: {}, c: 1}]", "write each wrapper as"),
        ("seed: 1", "'env' is missing"),
        ("", "must hold settings"),
        ("env: [", "line 1"),
        ("env: !!python/object/apply:os.getcwd []", "is not supported"),
        pytest.param("env: " + "[" * 50_000, "nested deeper", id="deep"),
        pytest.param("#" * 300_000, "larger than the limit", id="large"),
        ("env: &a [*a]", "larger than the limits"),
        pytest.param(
            "a0: &a0 [1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "larger than the limits",
            id="aliases",
        ),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError) as error:
        read(text)
    assert message in str(error.value)


def test_a_repeated_option_is_refused():
    with pytest.raises(InputError, match="repeated"):
        parse_assignments(["learner.lr=1", "learner={lr: 2}"])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
TEXT = st.text(max_size=8) | st.text("0123456789e_.+-nNoO~,: \t\xa0\n", max_size=6)
DOCUMENTS = st.recursive(
    SCALARS | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10
)


@given(DOCUMENTS)
def test_what_is_written_reads_back(document):
    assert parse_yaml(to_yaml({"value": document}), "test") == {"value": document}


@given(st.binary(max_size=40) | st.text("env:[]{}&*!|>-?'\"\n ,0.e#%", max_size=40))
def test_any_file_gives_settings_or_a_clear_error(data):
    with contextlib.suppress(InputError):
        assert read(data).env
