"""Which app a host is sent, and what the operator is told to build."""

import zipfile
from pathlib import Path

import pytest
from boinc_project import open_project, write_app
from fleet import NO_CORPUS, PACKAGES
from support import CORRIDOR

from kinlore.api import app_build, app_contents, boinc, freezing
from kinlore.base.errors import InputError
from kinlore.base.sizes import GB
from kinlore.coordinator.store import app_store

RUNS = Path("runs")
WITH_TORCH = {"learner.novelty.enabled": True}
SMALL_PACKAGES = {name: version for name, version in PACKAGES.items() if name != "torch"}


def app_file(name, packages=SMALL_PACKAGES, modules=("toy_envs",), **changes):
    write_app(name, name)
    bundle = app_build.describe(Path(f"{name}.launcher"), Path(f"{name}.zip"), packages, modules)
    app_build.write_bundle(
        bundle._replace(build=bundle.build.model_copy(update=changes)), Path(name)
    )
    return Path(name)


def sent_to(pc):
    """Return the plan class of each task, and check that only their apps are downloaded."""
    classes = [task.result.findtext("plan_class") for task in pc.call()]
    assert {app.findtext("plan_class") for app in pc.reply.iter("app_version")} == set(classes)
    return classes


@pytest.mark.parametrize(
    ("settings", "modules", "expected"),
    [
        (NO_CORPUS, ["toy_envs"], "small"),
        (NO_CORPUS, [], None),
        (NO_CORPUS | WITH_TORCH, ["toy_envs"], None),
        ({"corpus.scout_share": 1} | WITH_TORCH, ["toy_envs"], "small"),
    ],
)
def test_the_large_app_goes_only_with_a_unit_that_needs_it(settings, modules, expected):
    with open_project(CORRIDOR, settings) as site:
        boinc.add(RUNS, app_file("small", modules=modules), None)
        assert sent_to(site.volunteer()) == [expected]
        assert boinc.advice(RUNS) == []


def test_a_host_without_room_for_the_large_app_works_with_the_small():
    with open_project(CORRIDOR, NO_CORPUS) as site:
        boinc.add(RUNS, app_file("small"), None)
        boinc.add(RUNS, app_file("large", PACKAGES, unpacked_bytes=GB - 2**26), None)
        assert sent_to(site.volunteer(disk=GB + 2**20)) == ["small"]


def test_the_operator_is_told_when_a_study_needs_the_large_app():
    with open_project(CORRIDOR, NO_CORPUS | WITH_TORCH) as site:
        boinc.add(RUNS, app_file("small", modules=["toy_envs", "newer"]), None)
        assert sent_to(pc := site.volunteer()) == []
        assert "need the package torch" in pc.told
        (sentence,) = boinc.advice(RUNS)
        assert "'study' learns with PyTorch" in sentence and "bundle --pytorch" in sentence


def test_an_earlier_releases_app_is_not_sent_and_the_operator_is_told():
    with open_project(CORRIDOR, NO_CORPUS) as site:
        with pytest.raises(InputError, match="earlier kinlore built"):
            boinc.add(RUNS, app_file("old", unit_format=2), None)
        old = boinc.withdraw(RUNS, 1).build.model_copy(update={"format": 1, "unit_format": 2})
        site.served.write(lambda study: app_store.add(study.connection, old))
        assert sent_to(site.volunteer()) == []
        assert ["boinc bundle' again" in each for each in boinc.advice(RUNS)] == [True]
        boinc.add(RUNS, app_file("new"), None)
        assert (sent_to(site.volunteer("bob")), boinc.advice(RUNS)) == (["small"], [])


def test_the_archive_holds_every_licence_under_a_short_path():
    contents = Path("app/_internal")
    for name in ("LICENSE", "third_party/" * 15 + "LICENSE"):
        (file := contents / "torch-2.dist-info/licenses" / name).parent.mkdir(parents=True)
        file.write_text(f"Terms {len(name)}")
    app_contents.trim(contents)
    freezing._pack(contents.parent, Path("app.zip"))
    with zipfile.ZipFile("app.zip") as packed:
        assert packed.namelist() == ["_internal/torch-2.dist-info/LICENSES.txt"]
        assert packed.read(packed.namelist()[0]).count(b"Terms") == 2


def test_the_app_holds_the_users_sources_and_the_libraries_that_they_name():
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("import helper")
    Path("helper.py").write_text("def step():\n    import json, sqlite3\n    from PIL import Image")
    modules = {"mine": str(Path.cwd())}
    sources = app_contents.own_sources(modules, freezing.imported_by(modules))
    assert sorted(map(str, sources)) == ["helper.py", "mine/__init__.py"]
    named = app_contents.libraries_named_in(sources.values())
    assert named == {"sqlite3", "PIL"}
    options = app_contents.worker_options(modules, named, torch=False)
    left_out = {each.partition("=")[2] for each in options if each.startswith("--exclude")}
    assert {"torch", "pygame"} <= left_out and not left_out & {*named, "PIL._webp"}
