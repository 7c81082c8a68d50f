"""The worker protocol over a real socket."""

import contextlib
import json
import socket
from pathlib import Path

import httpx
import pytest
from fleet import Served
from hypothesis import given, settings
from hypothesis import strategies as st

from kinlore import InputError, WorkError
from kinlore.base.files import content_hash
from kinlore.base.sizes import GB
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.schema import attempts, hosts
from kinlore.engines.remote import RemoteCoordinator
from kinlore.units.protocol import INTERRUPTED, NO_EVIDENCE, Unreachable
from kinlore.web.guards import BURST, RateLimit, Refusal
from kinlore.web.server import answering, create_app, listen


class Site:
    def __init__(self, served, port):
        self.served, self.port, self.url = served, port, f"http://127.0.0.1:{port}"
        self.token = served.write(lambda study: accounts.invite(study.connection, "guest", 0))
        self.profile = served.host().profile
        self.remote = RemoteCoordinator(self.url, self.token, "laptop", GB)
        self.remote.register(self.profile)
        own = self.remote._client.headers
        self.headers = {name: own[name] for name in own if name.startswith(("kinlore", "auth"))}
        self.client = httpx.Client(
            base_url=f"{self.url}/api/workers", headers=self.headers, timeout=120
        )

    def raw(self, line, *headers):
        """Send a request's head alone, and return the status."""
        own = [f"{name}: {value}" for name, value in self.headers.items()]
        with socket.create_connection(("127.0.0.1", self.port), timeout=120) as connection:
            connection.sendall(
                "\r\n".join([f"{line} HTTP/1.1", "host: x", *own, *headers, "\r\n"]).encode()
            )
            return int(connection.recv(100).split()[1])


@contextlib.contextmanager
def opened(path):
    served = Served(path=path)
    with listen("127.0.0.1", 0) as listening, answering(create_app(served.workspace), listening):
        site = Site(served, listening.getsockname()[1])
        with site.client, contextlib.closing(site.remote):
            yield site


@pytest.fixture
def site():
    with opened("runs") as opened_site:
        yield opened_site


@pytest.fixture(scope="module")
def lasting_site(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("site")) as opened_site:
        yield opened_site


def test_a_token_is_stored_hashed_and_can_be_revoked(site):
    assert not any(site.token.encode() in file.read_bytes() for file in Path("runs").glob("*.db*"))
    assert site.remote.claim(0).conf.task.kind == "learn"
    assert site.served.write(lambda study: accounts.revoke(study.connection, "guest")) == 1
    with pytest.raises(InputError, match="unknown or revoked"):
        site.remote.claim(0)
    assert httpx.post(f"{site.url}/api/workers/claim", timeout=120).status_code == 401
    assert httpx.get(f"{site.url}/healthz", timeout=120).json() == {"status": "ok"}


def test_another_protocol_version_is_refused_by_name(site):
    answer = site.client.post("claim", json={"slot": 0}, headers={"kinlore-protocol": "7"})
    assert (answer.status_code, "version 7" in answer.json()["error"]) == (400, True)


def test_size_is_refused_before_a_byte_of_the_body_is_sent(site):
    lease = site.remote.claim(0)
    upload = f"PUT /api/workers/attempts/{lease.attempt}/blobs/{'0' * 64}"
    assert site.raw("POST /api/workers/claim", "content-length: 1000000") == 413
    assert site.raw("POST /api/workers/claim", "transfer-encoding: chunked") == 411
    assert site.raw(upload, f"content-length: {GB}") == 413
    assert site.served.rows(attempts, id=lease.attempt)[0].cause == "false_result"


def test_an_upload_writes_only_the_file_that_its_hash_names(site):
    attempt = site.remote.claim(0).attempt
    for name in ("..%2F..%2Fkinlore.db", "x", "0" * 64):
        assert site.client.put(f"attempts/{attempt}/blobs/{name}", content=b"x").is_client_error
        assert site.client.get(f"attempts/{attempt}/blobs/{name}").is_client_error
    site.remote.put_blob(attempt, b"x")
    site.remote.put_blob(attempt + 1, b"y")
    assert [file.name for file in Path("runs/uploads").glob("*/*")] == [content_hash(b"x")]


def test_a_result_is_counted_once_however_often_it_is_sent_and_waits_for_its_files(site):
    lease, local = site.remote.claim(0), site.served.host()
    local.caller = type(local.caller)("laptop", 1)
    manifest, files = local.compute(lease)
    with pytest.raises(Unreachable, match="has not arrived"):
        site.remote.submit(lease.attempt, manifest, NO_EVIDENCE)
    for _ in range(3):
        for data in files.values():
            site.remote.put_blob(lease.attempt, data)
        assert site.remote.submit(lease.attempt, manifest, NO_EVIDENCE) is None
    assert site.served.status.env_steps == lease.conf.steps
    assert site.served.rows(hosts, identity="laptop")[0].done == 1
    with pytest.raises(WorkError, match="attempt is over"):
        site.remote.get_blob(lease.attempt, lease.conf.task.agents[0].parent)


def test_a_server_that_has_forgotten_a_host_gets_it_again(site):
    site.served.write(
        lambda study: study.connection.execute(hosts.delete().filter_by(account_id=1))
    )
    with pytest.raises(Unreachable):
        site.remote.claim(0)
    assert site.remote.claim(0).attempt


def worker(site, identity="laptop", kept=None):
    remote = RemoteCoordinator(site.url, site.token, identity, GB, (kept or [None]).append)
    remote.register(site.profile)
    return contextlib.closing(remote)


def test_a_restarted_worker_has_its_lease_back_at_once_and_stays_one_host(site):
    attempt = site.remote.claim(0).attempt
    for _ in range(2):
        with worker(site) as restarted:
            assert restarted.claim(0).attempt == attempt and restarted.progress(attempt, 1)
    assert (len(site.served.rows(hosts, account_id=1)), site.served.status.warnings) == (1, ())


def test_workers_from_one_disk_are_told_and_become_hosts_with_attempts_of_their_own(site):
    identities = ["laptop"]
    with worker(site, kept=identities) as first:
        attempt = first.claim(0).attempt
        with worker(site) as copy:
            assert copy.claim(0).attempt == attempt
            with pytest.raises(Unreachable, match="Another worker has this one's identity"):
                first.progress(attempt, 1)
            assert (first.progress(attempt, 1), copy.progress(attempt, 1)) == (True, False)
            copy.fail(attempt, INTERRUPTED, NO_EVIDENCE)
            assert copy.claim(0).attempt != attempt == first.claim(0).attempt
    assert {host.identity for host in site.served.rows(hosts, account_id=1)} == set(identities)
    assert len(identities) == 2 and "Two workers used" in site.served.status.warnings[0]
    with worker(site, identities[1]) as restarted:
        assert restarted.claim(0).attempt == attempt


def test_a_damaged_input_ends_its_attempt_without_blame_and_the_study_goes_on(site):
    lease = site.remote.claim(0)
    blob = lease.conf.task.agents[0].parent
    (site.served.workspace.blobs(site.served.id).path / blob).write_bytes(b"noise")
    with pytest.raises(WorkError, match="called off") as refusal:
        site.remote.get_blob(lease.attempt, blob)
    assert refusal.value.cause == "interrupted"
    site.served.server.work()
    assert site.remote.get_blob(site.remote.claim(0).attempt, blob)
    assert site.served.rows(hosts, identity="laptop")[0].failed == 0


def test_one_account_is_slowed_down_and_another_is_not():
    now = [0.0]
    rate = RateLimit(clock=lambda: now[0])
    for _ in range(BURST):
        rate.spend(1)
    with pytest.raises(Refusal, match="requests a minute"):
        rate.spend(1)
    rate.spend(2)
    now[0] += 0.011
    rate.spend(1)


ATOMS = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=5)
KEYS = ["slot", "env_steps", "profile", "manifest", "evidence", "failure", "files", "name", "slots"]
JSON = st.recursive(ATOMS, lambda inner: st.dictionaries(st.sampled_from(KEYS), inner, max_size=3))
ROUTES = [
    "claim",
    "register",
    *(
        f"attempts/{n}/{call}"
        for n in (3, "x", 10**30)
        for call in ("progress", "result", "failure")
    ),
]


@settings(max_examples=200)
@given(
    route=st.sampled_from(ROUTES),
    body=JSON.map(lambda value: json.dumps(value).encode()) | st.binary() | st.just(b"[" * 10**5),
)
def test_a_malformed_request_gets_a_clean_refusal(lasting_site, route, body):
    answer = lasting_site.client.post(route, content=body)
    assert answer.status_code == 200 or (answer.status_code == 400 and answer.json()["error"])
