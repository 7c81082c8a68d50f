"""What the tests share: the real command line, and a study driven inside this process."""

import json
import subprocess
import sys
import time
from pathlib import Path

from kinlore.config.environment import Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.resolve import check, identity, resolve
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.dispatch.submission import Problem, Submission, submit_study
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.store.host_store import LOCAL, Caller
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.envs.batch import EnvRecipe
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.protocol import Lease, Profile
from kinlore.units.runners.probe import probe
from kinlore.units.runners.run import run_unit

ROOT = Path(__file__).parent.parent
USER_CODE = ROOT / "tests" / "user_code"
SOURCE = Source(folders=(str(USER_CODE),))
KINLORE = [sys.executable, "-P", "-m", "kinlore"]
CORRIDOR = "toy_envs:Corridor-v0"
TINY = {
    "env_steps": 3000,
    "population.size": 2,
    "corpus.scouts": 2,
    "population.generations": 3,
    "population.eval_episodes": 4,
    "learner.num_envs": 4,
    "learner.rollout_steps": 32,
    "learner.epochs": 1,
}


def sets(settings):
    return [
        word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]


def cli(*words, cwd=None, code=0):
    result = subprocess.run(
        [*KINLORE, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result


def cli_json(*words, **options):
    return json.loads(cli(*words, "--json", **options).stdout)


def start_cli(*words):
    return subprocess.Popen(
        [*KINLORE, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def status_of(path="runs"):
    with Workspace(Path(path)) as workspace, workspace.database.reading() as connection:
        return read_status(Study.by_name(workspace, connection, None))


def wait_for_generation(generation, path="runs"):
    def reached():
        try:
            return status_of(path).generation >= generation
        except ValueError:
            return False

    wait_until(reached)


def recipe_for(env, settings=None):
    given = {"env": env, **(settings or {})}
    facts = probe(check(given), SOURCE).facts
    return EnvRecipe(resolve(given, facts), SOURCE, facts, replays=True)


def submission_for(env, settings=None, name="study"):
    given = {"env": env, **TINY, **(settings or {})}
    found = probe(check(given), SOURCE)
    return Submission(
        name=name,
        tags=(),
        settings=resolve(given, found.facts),
        identity=identity(given, found.facts),
        source=SOURCE,
        probe=found,
        problem=Problem(fingerprint=Fingerprint()),
        versions={},
    )


class Bench:
    """The real coordinator and runners, with the test in the worker's place."""

    def __init__(self, env=CORRIDOR, settings=None, path="runs", name="study", cores=1):
        self.cores = cores
        self.workspace = Workspace(Path(path), create=True)
        submission = submission_for(env, settings, name)
        with self.workspace.database.writing() as connection:
            self.id, self.remarks = submit_study(self.workspace, connection, submission)
        self.coordinator = WorkspaceCoordinator(self.workspace, Caller(LOCAL, studies=(self.id,)))
        self.coordinator.register(Profile(name=LOCAL, slots=1))
        self.confs = []

    def claim(self, slot=0):
        answer = self.coordinator.claim(slot)
        return answer if isinstance(answer, Lease) else None

    def lay_out(self, lease):
        folder = UnitFolder(self.workspace.units / str(lease.unit))
        folder.fill(lease.conf, lambda blob: self.coordinator.get_blob(lease.attempt, blob))
        return folder

    def compute(self, lease):
        folder = self.lay_out(lease)
        manifest = run_unit(folder.path, Control(), self.cores)
        for name in manifest.files:
            self.coordinator.put_blob(lease.attempt, folder.read_output(name, manifest))
        return manifest

    def finish(self, lease):
        self.confs.append(lease.conf)
        assert self.coordinator.submit(lease.attempt, self.compute(lease)) is None

    def run(self, until=lambda lease: False):
        """Run units to the study's end, or return the first lease that `until` picks."""
        while (lease := self.claim()) and not until(lease):
            self.finish(lease)
        return lease

    def read(self, reader):
        with self.workspace.database.reading() as connection:
            return reader(Study.by_id(self.workspace, connection, self.id))

    @property
    def status(self):
        return self.read(read_status)

    def tasks(self, kind):
        return [conf.task for conf in self.confs if conf.task.kind == kind]


def learning_in(generation):
    return lambda lease: (
        lease.conf.task.kind == "learn"
        and lease.conf.generation == generation
        and lease.conf.target_env_steps > 0
    )


class StopAt(Control):
    def __init__(self, safe_points):
        super().__init__()
        self.left = safe_points

    def safe_point(self, save):
        self.left -= 1
        if not self.left:
            self.request_stop()
        super().safe_point(save)


def search(scout, frontier, steps):
    return scout.go_on(frontier, scout.begin(frontier, steps), lambda: None)
