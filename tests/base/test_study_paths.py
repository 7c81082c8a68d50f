"""Each study has a folder of its own on every system. These run under Wine too."""

import sys
from pathlib import Path, PureWindowsPath

import pytest

from kinlore.base.files import study_path

NAMES = ["maze", "Maze", "MAZE", "aux", "CON", "nul.txt", "com1.a b", "lpt²", "a:b", "a.", "a"]


@pytest.mark.parametrize("suffix", ["", ".lock"])
def test_devices_and_names_that_differ_in_case_get_folders_that_last(suffix):
    (parent := Path("units")).mkdir()
    made = {}
    for name in NAMES:
        made[name] = study_path(parent, name, suffix)
        made[name].mkdir()
    assert len({path.name.casefold() for path in made.values()}) == len(NAMES)
    assert not any(PureWindowsPath(path).is_reserved() for path in made.values())
    assert made["maze"].name == "maze" + suffix
    made["maze"].rmdir()
    assert {name: study_path(parent, name, suffix) for name in NAMES} == made


def test_the_folders_of_an_earlier_release_stay_in_use():
    names = ["CartPole-v1", "a-b~c8687a08"]
    names += [] if sys.platform != "linux" else ["cartpole-v1", "aux"]
    for name in names:
        Path("units", name).mkdir(parents=True)
    studies = [name.replace("a-b~c8687a08", "a b") for name in names]
    assert [study_path(Path("units"), study).name for study in studies] == names
