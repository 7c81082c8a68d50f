import os
from pathlib import Path

import pytest
from storing import FINISHED, RUNS, command, contents, mode, unpack_project

from kinlore import InputError
from kinlore.api.supervised import pricing
from kinlore.base.outputs import check_output, write_output

WRITERS = {
    "out.safetensors": ["export", "--study", FINISHED],
    "schedule.csv": ["export", "--study", FINISHED, "--schedule"],
    "out.jsonl": ["corpus", "export", "--study", FINISHED],
    "results.csv": ["results", "--csv"],
    "out.png": ["results", "--plot"],
    "out.svg": ["results", "--plot"],
    "out.pdf": ["results", "--plot"],
}


def test_an_output_replaces_its_own_kind_alone_and_keeps_the_mode():
    unpack_project()
    for name, words in WRITERS.items():
        command(*words, name)
        Path(name).chmod(0o640)
        command(*words, name)
        assert (mode(name), Path(name).stat().st_size > 0) == (0o640, True)
    before = {name: Path(name).read_bytes() for name in WRITERS}
    for name, words in WRITERS.items():
        for other in (other for other in WRITERS if WRITERS[other] != words):
            with pytest.raises(InputError, match="it exists, and is not"):
                command(*words, other)
        assert Path(name).read_bytes() == before[name]


def test_no_name_or_link_leads_an_output_to_another_file():
    unpack_project()
    blob = next(RUNS.glob("blobs/*/*"))
    Path("demos.jsonl").write_text('{"env": "A-v0", "seed": 1, "actions": [0], "return": 1}\n')
    Path("soft.png").symlink_to(RUNS / "kinlore.db")
    Path("dangling.png").symlink_to(RUNS / "kinlore.db-journal")
    Path("loop.png").symlink_to("loop.png")
    Path("folder").symlink_to(RUNS / "blobs")
    os.link(blob, "hard.png")
    Path("photo.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    before = contents(".")
    targets = [
        "half.yaml",
        "ladder.py",
        "demos.jsonl",
        "runs/kinlore.db",
        "runs/kinlore.db-wal",
        blob,
    ]
    targets += ["runs/boinc/secret", "runs/locks/open", "folder/new.png", *Path().glob("*.png")]
    for words in (WRITERS["out.safetensors"], WRITERS["out.jsonl"], ["results", "--csv"]):
        for target in targets:
            with pytest.raises(InputError, match="Cannot write"):
                command(*words, target)
    with pytest.raises(InputError, match="is not a plot"):
        command("results", "--plot", "photo.png")
    with pytest.raises(InputError, match="also uses that file"):
        command("results", "--csv", "both.svg", "--plot", "runs/../both.svg")
    after = contents(".")
    assert {name for name in after if after[name] != before.get(name)} <= {RUNS / "kinlore.db"}


@pytest.mark.parametrize(
    "words",
    [
        ["watch", "-o"],
        ["bench", "--csv"],
        ["boinc", "bundle", "--output"],
        ["boinc", "keygen", "--key"],
    ],
)
def test_slow_commands_refuse_before_they_work(words):
    Path("notes.gif").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.gif"):
        command(*words, "notes.gif")
    assert Path("notes.gif").read_text() == "mine"


def test_earlier_outputs_empty_files_and_devices_may_be_written():
    unpack_project()
    check_output(Path("agents/picture.safetensors"), "agent")
    check_output(Path("corpus.jsonl"), "corpus")
    Path("bench.csv").write_text(",".join(pricing.Timed.model_fields))
    check_output(Path("bench.csv"), "bench")
    Path("empty").touch()
    Path("link").symlink_to("empty")
    for path in ("link", os.devnull, "runs/agent.gif"):
        write_output(Path(path), "recording", b"GIF89a")
    assert (Path("link").is_symlink(), Path("empty").read_bytes()) == (True, b"GIF89a")
