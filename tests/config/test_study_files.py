import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinlore import InputError
from kinlore.config.request import parse_assignments, read_request
from kinlore.config.resolve import check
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


def test_mixed_tabs_and_spaces_are_named_as_the_cause():
    with pytest.raises(InputError, match=r"line 4.*both tabs and spaces"):
        read("env: X\nlearner:\n\tlr: 0.1\n  epochs: 2\n")


@pytest.mark.parametrize("text", ["2e6", "2_000_000", "2000000.0", "2.0E+06", "'2e6'", "02000000"])
def test_spellings_of_a_number(text):
    assert read(f"env: X\nenv_steps: {text}").env_steps == 2_000_000
    assert check({"env": "X"} | parse_assignments([f"env_steps={text}"])).env_steps == 2_000_000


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
        ("env: X\nenv_steps: 1,000", "env_steps must be a whole number, not '1,000'"),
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
