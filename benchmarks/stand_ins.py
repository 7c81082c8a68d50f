"""A real workspace and coordinator, with results that pass every check but took no learning."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kinlore.api.training import apply
from kinlore.base.files import content_hash
from kinlore.base.sizes import GB
from kinlore.base.tensors import LEARNED_SECTIONS, pack, unpack
from kinlore.config.request import read_request
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery, pack_discoveries
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.kinds.base import DISCOVERIES_FILE, Manifest, checkpoint_file
from kinlore.units.kinds.evaluate import EvaluateResult
from kinlore.units.kinds.learn import LearnResult, discoveries_file
from kinlore.units.kinds.verify import VerifyResult
from kinlore.units.protocol import Failure, Lease, Profile
from kinlore.units.runners.run import run_unit
from kinlore.worker.host_info import package_versions

EPISODE_STEPS = 500
PROFILE = Profile(name="host", slots=1, memory=4 * GB, disk=GB, packages=package_versions())


class Project:
    """CartPole studies with a tiny network, so that tens of thousands of checkpoints fit a disk."""

    def __init__(
        self, path: Path, studies: int, size: int, agent_steps: int,
        clock: Callable[[], float] = time.time,
    ) -> None:  # fmt: skip
        self.workspace = Workspace(path, create=True, clock=clock)
        self.server = WorkspaceCoordinator(self.workspace, Caller("server", learning_slots=0))
        self.server.register(PROFILE)
        settings = {"population.size": size, "population.generations": 100}
        settings |= {"env_steps": 100 * size * agent_steps, "learner.network.hidden": [2]}
        request = read_request("CartPole-v1", settings, None)
        with self.workspace.database.writing() as connection:
            for submission in apply(request, None, seeds=range(studies)):
                submit_study(self.workspace, connection, submission, served=True)
        while isinstance(
            lease := self.server.claim(0), Lease
        ):  # The surveys and founders are real.
            folder = UnitFolder(path / "unit")
            folder.fill(lease.conf, bytes)
            manifest = run_unit(folder.path, Control())
            files = {name: folder.read_output(name, manifest) for name in manifest.files}
            _hand_in(self.server, lease, manifest, files)

    def invite(self, name: str) -> tuple[int, str]:
        with self.workspace.database.writing(durably=False) as connection:
            token = accounts.invite(connection, name, 0)
            return accounts.authenticate(connection, token), token

    def host(self, identity: str, account: int) -> WorkspaceCoordinator:
        coordinator = WorkspaceCoordinator(self.workspace, Caller(identity, account))
        coordinator.register(PROFILE)
        return coordinator


def finish(coordinator: WorkspaceCoordinator, lease: Lease) -> Failure | None:
    task = lease.conf.task

    def read(blob: str) -> bytes:
        return coordinator.get_blob(lease.attempt, blob)

    if task.kind == "verify":
        return _hand_in(coordinator, lease, VerifyResult(), {DISCOVERIES_FILE: read(task.claims)})
    if task.kind == "evaluate":
        first, *rivals = (
            {"return": (float(int(blob[:2], 16)),) * task.episodes} for blob in task.inputs()
        )
        manifest = EvaluateResult(
            episodes=first, rivals=dict(zip(task.rivals, rivals, strict=True))
        )
        return _hand_in(coordinator, lease, manifest, {})
    (spec,) = task.agents
    arrays, header = unpack(read(spec.parent))
    start = unpack(read(spec.weights))[0] if spec.weights else arrays
    arrays |= {name: start[name] for name in start if name.startswith(LEARNED_SECTIONS)}
    nudge = np.random.default_rng(lease.attempt).uniform(1e-5, 1e-4, 2).astype(np.float32)
    arrays["network/policy.bias"] = arrays["network/policy.bias"] + nudge
    arrays["optimiser/steps"] = arrays["optimiser/steps"] + 1
    seed = lease.conf.seeds[0] + lease.attempt % 4096
    found = Discovery(seed, np.zeros((EPISODE_STEPS, 1), np.int64), float(EPISODE_STEPS))
    files = {checkpoint_file(spec.name): pack(arrays, header)}
    files[discoveries_file(spec.name)] = pack_discoveries([found])
    metrics = {spec.name: {"length": float(EPISODE_STEPS)}}
    return _hand_in(
        coordinator, lease, LearnResult(env_steps=lease.conf.steps, metrics=metrics), files
    )


def _hand_in(
    coordinator: WorkspaceCoordinator, lease: Lease, manifest: Manifest, files: dict[str, bytes]
) -> Failure | None:
    for data in files.values():
        coordinator.put_blob(lease.attempt, data)
    named = {name: content_hash(data) for name, data in files.items()}
    return coordinator.submit(lease.attempt, manifest.model_copy(update={"files": named}))
