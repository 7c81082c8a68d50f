"""A served study inside this process, on a clock that the test moves."""

import itertools
from pathlib import Path

from sqlalchemy import select
from support import SOURCE, submission_for

from kinlore.base.files import content_hash
from kinlore.base.sizes import GB
from kinlore.base.tensors import pack, unpack
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.reports import host_status
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.protocol import Lease, Profile
from kinlore.units.runners.run import run_unit
from kinlore.worker.host_info import package_versions

NO_CORPUS = {"corpus.enabled": False}
PACKAGES = package_versions()


class Host:
    def __init__(self, served, caller, **profile):
        self.served, self.caller = served, caller
        lent = {"slots": 1, "memory": 4 * GB, "disk": GB, "packages": PACKAGES}
        self.profile = Profile(
            name=caller.identity, **lent | {"allowed_modules": ["toy_envs"]} | profile
        )
        self.coordinator.register(self.profile)

    @property
    def coordinator(self):
        return WorkspaceCoordinator(self.served.workspace, self.caller)

    def ask(self, slot=0):
        return self.coordinator.claim(slot)

    def claim(self, slot=0):
        answer = self.ask(slot)
        return answer if isinstance(answer, Lease) else None

    def compute(self, lease):
        """Return the manifest, and the files by name."""
        folder = UnitFolder(self.served.workspace.path / "elsewhere")
        conf = lease.conf.model_copy(update={"source": SOURCE})
        folder.fill(conf, lambda blob: self.coordinator.get_blob(lease.attempt, blob))
        manifest = run_unit(folder.path, Control())
        return manifest, {name: folder.read_output(name, manifest) for name in manifest.files}

    def hand_in(self, lease, manifest, files):
        for data in files.values():
            self.coordinator.put_blob(lease.attempt, data)
        named = {name: content_hash(data) for name, data in files.items()}
        return self.coordinator.submit(lease.attempt, manifest.model_copy(update={"files": named}))

    def finish(self, lease, seconds=0.01):
        self.served.now += seconds
        assert self.hand_in(lease, *self.compute(lease)) is None

    def work(self, until=lambda lease: False):
        """Run units until none is offered, or return the first lease that `until` picks.

        A lent host would never run out, so it stops when a ranking begins, or after a few.
        """
        for _ in range(8 if self.caller.account else 10**6):
            if self.caller.account and self.served.rows(studies, phase="screen"):
                break
            if (lease := self.claim()) is None or until(lease):
                return lease
            self.finish(lease)
        return None

    @property
    def status(self):
        return next(host for host in self.served.hosts if host.name == self.caller.identity)


class Served:
    def __init__(
        self, env="toy_envs:Corridor-v0", settings=NO_CORPUS, path="runs", secret="seeded"
    ):
        self._secret = secret
        self._open(path)
        self.id = self.submit(submission_for(env, settings))

    @classmethod
    def reopened(cls, name, path="runs"):
        served = cls.__new__(cls)
        served._open(path)
        with served.workspace.database.reading() as connection:
            study = Study.by_name(served.workspace, connection, name)
        served.id, served.now = study.id, study.row.active_at + 10**6
        return served

    def _open(self, path):
        self.now, self._numbers = 1000.0, itertools.count()
        self.workspace = Workspace(Path(path), create=True, clock=lambda: self.now)
        self.server = Host(self, Caller("server", learning_slots=0))

    def submit(self, submission):
        with self.workspace.database.writing() as connection:
            study_id, _ = submit_study(self.workspace, connection, submission, served=True)
            if self._secret:
                Study.by_id(self.workspace, connection, study_id).update(secret=self._secret)
        self.server.work()
        return study_id

    def host(self, account=None, **profile):
        name = f"host-{next(self._numbers)}"
        with self.workspace.database.writing() as connection:
            token = accounts.invite(connection, account or name, self.now)
            caller = Caller(name, accounts.authenticate(connection, token))
        return Host(self, caller, **profile)

    def wait(self, seconds):
        self.now += seconds
        deadlines.tick(self.workspace)

    def run(self, *hosts, until=lambda lease: False):
        """Let the hosts take turns to the study's end, or return a host and the lease picked."""
        for _ in range(2000):
            self.server.work()
            if self.status.state != "running":
                return None
            for host in hosts:
                if (lease := host.claim()) and until(lease):
                    return host, lease
                if lease:
                    host.finish(lease)
            self.wait(1)
        raise AssertionError("the study does not end")

    def write(self, writer):
        with self.workspace.database.writing() as connection:
            return writer(Study.by_id(self.workspace, connection, self.id))

    def rows(self, table, **where):
        with self.workspace.database.reading() as connection:
            return connection.execute(select(table).filter_by(**where)).all()

    @property
    def status(self):
        return self.write(read_status)

    @property
    def hosts(self):
        return self.write(lambda study: host_status.read_hosts(study.connection, self.now))


def altered(data, change):
    """Return a file with the arrays that `change` gives for its own."""
    arrays, header = unpack(data)
    return pack(arrays | change(arrays), header)
