"""A real workspace and coordinator, with results that pass every check but took no work."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
from kinlore.units.kinds.audit import AuditResult
from kinlore.units.kinds.base import DISCOVERIES_FILE, Files, Manifest, checkpoint_file
from kinlore.units.kinds.evaluate import EvaluateResult
from kinlore.units.kinds.learn import LearnResult
from kinlore.units.kinds.scout import ScoutResult
from kinlore.units.kinds.verify import VerifyResult
from kinlore.units.protocol import Failure, Lease, Profile
from kinlore.units.runners.run import run_unit
from kinlore.worker.host_info import package_versions

PROFILE = Profile(name="host", slots=1, memory=4 * GB, disk=GB, packages=package_versions())
# A sparse task with the default network, whose budget and wish for examples do not run out.
ENV = "MiniGrid-ObstructedMaze-Full-v1"
ENDLESS = {"env_steps": 10**14, "corpus.solved_seeds": 10_000, "corpus.max_discoveries": 10**6}
PATH_STEPS, EPISODE_STEPS = 72, 1000


class Project:
    def __init__(
        self, path: Path, studies: int, steps_per_discovery: float,
        clock: Callable[[], float] = time.time,
    ) -> None:  # fmt: skip
        self.workspace, self._steps_per_discovery = (
            Workspace(path, create=True, clock=clock),
            steps_per_discovery,
        )
        self.server = WorkspaceCoordinator(self.workspace, Caller("server", learning_slots=0))
        self.server.register(PROFILE)
        self._rng = np.random.default_rng(0)
        with self.workspace.database.writing() as connection:
            for submission in apply(read_request(ENV, ENDLESS, None), None, seeds=range(studies)):
                submit_study(self.workspace, connection, submission, served=True)
        while isinstance(lease := self.server.claim(0), Lease):  # Surveys and founders are real.
            hand_in(self.server, lease, *self._run(lease, self.server.get_blob))

    def invite(self, name: str) -> tuple[int, str]:
        with self.workspace.database.writing(durably=False) as connection:
            token = accounts.invite(connection, name, 0)
            return accounts.authenticate(connection, token), token

    def host(self, identity: str, account: int) -> WorkspaceCoordinator:
        coordinator = WorkspaceCoordinator(self.workspace, Caller(identity, account))
        coordinator.register(PROFILE)
        return coordinator

    def result(self, coordinator: WorkspaceCoordinator, lease: Lease) -> tuple[Manifest, Files]:
        task = lease.conf.task
        if task.kind == "merge":
            return self._run(lease, coordinator.get_blob)
        if task.kind == "audit":
            return AuditResult(), {}
        if task.kind == "verify":
            return VerifyResult(), {
                DISCOVERIES_FILE: coordinator.get_blob(lease.attempt, task.claims)
            }
        if task.kind == "evaluate":  # Its agents never succeed, so they always want examples.
            first, *rivals = (
                {"return": tuple(self._rng.random(task.episodes) / 1000)} for _ in task.inputs()
            )
            return EvaluateResult(
                episodes=first, rivals=dict(zip(task.rivals, rivals, strict=True))
            ), {}
        if task.kind == "scout":
            return self._scouted(lease)
        return self._learned(lease, lambda blob: unpack(coordinator.get_blob(lease.attempt, blob)))

    def _run(self, lease: Lease, get_blob: Callable[[int, str], bytes]) -> tuple[Manifest, Files]:
        folder = UnitFolder(self.workspace.path / "unit")
        folder.fill(lease.conf, lambda blob: get_blob(lease.attempt, blob))
        manifest = run_unit(folder.path, Control())
        return manifest, {name: folder.read_output(name, manifest) for name in manifest.files}

    def _scouted(self, lease: Lease) -> tuple[Manifest, Files]:
        conf, rng = lease.conf, self._rng
        solved = min(int(rng.poisson(conf.steps / self._steps_per_discovery)), conf.task.wanted)
        seeds = rng.integers(*conf.seeds, solved).tolist()
        found = [Discovery(seed, rng.integers(0, 6, (PATH_STEPS, 1)), 0.98) for seed in seeds]
        files = {DISCOVERIES_FILE: pack_discoveries(found)} if found else {}
        return ScoutResult(env_steps=conf.steps, solved=solved, phases={"searching": 1e9}), files

    def _learned(self, lease: Lease, read: Callable[[str], Any]) -> tuple[Manifest, Files]:
        (spec,) = lease.conf.task.agents
        arrays, header = read(spec.parent)
        start = read(spec.weights)[0] if spec.weights else {}
        arrays |= {name: start[name] for name in start if name.startswith(LEARNED_SECTIONS)}
        for name in header["trained"]:
            arrays[name] = arrays[name] + self._rng.uniform(0, 1e-6, arrays[name].shape).astype(
                "f4"
            )
        arrays["optimiser/steps"] = arrays["optimiser/steps"] + 1
        metrics = {spec.name: {"length": float(EPISODE_STEPS)}}
        manifest = LearnResult(
            env_steps=lease.conf.steps, metrics=metrics, phases={"learning": 1e9}
        )
        return manifest, {checkpoint_file(spec.name): pack(arrays, header)}


def hand_in(
    coordinator: WorkspaceCoordinator, lease: Lease, manifest: Manifest, files: Files
) -> Failure | None:
    for data in files.values():
        coordinator.put_blob(lease.attempt, data)
    named = {name: content_hash(data) for name, data in files.items()}
    return coordinator.submit(lease.attempt, manifest.model_copy(update={"files": named}))
