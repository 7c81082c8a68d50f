"""A lease as a BOINC task: its input file, and the elements that describe it."""

import hashlib

from kinlore.base.files import write_atomically
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.app_store import App
from kinlore.engines.boinc import task_file
from kinlore.engines.boinc.task import Order
from kinlore.units.protocol import Lease, Profile
from kinlore.web.boinc.hosts import TASK_DISK, TASK_MEMORY
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

_APP_NAME = "kinlore"
_FLOPS = 1e9  # With this, an amount of work reads as seconds times 1e9.
_UNTIMED_SECONDS = 120.0
_TIME_BOUND_FACTOR, _LEAST_TIME_BOUND = 50, 24 * 3600
_DISK_FACTOR, _LEAST_DISK = 4, 256 * 2**20


def describe_app(app: App, url: str) -> list[Markup]:
    build, files = app.build, []
    for role, file in (("launcher", build.launcher), ("archive", build.archive)):
        name = app.file_name(role)
        files.append(
            tag(
                "file_info",
                name=name,
                download_url=f"{url}boinc/apps/{name}",
                md5_cksum=file.md5,
                nbytes=file.size,
                executable=role == "launcher",
                file_signature=f"\n{file.signature}",
            )
        )
    version = tag(
        "app_version",
        [tag("coproc", type="NVIDIA", count=1)] * build.uses_gpu,
        tag("file_ref", file_name=app.file_name("launcher"), main_program=True),
        tag("file_ref", file_name=app.file_name("archive"), open_name=task_file.ARCHIVE_NAME),
        app_name=_APP_NAME,
        api_version="7.20.5",
        avg_ncpus=1,
        flops=_FLOPS,
        **_version_of(app),
    )
    family = tag("app", name=_APP_NAME, user_friendly_name=_APP_NAME, fraction_done_exact=True)
    return [family, *files, version]


def describe_task(
    project: Project, url: str, coordinator: WorkspaceCoordinator, lease: Lease, host: Profile,
    slot: int, app: App,
) -> list[Markup]:  # fmt: skip
    attempt, needs = lease.attempt, lease.conf.needs
    name, seconds = project.task_name(attempt), lease.expected_seconds or _UNTIMED_SECONDS
    incoming, outgoing = (project.file_name(attempt, role) for role in ("in", "out"))
    disk = min(max(_DISK_FACTOR * needs.disk, _LEAST_DISK), host.disk or 0)
    order = Order(
        lease=lease, memory=(host.memory or 0) + TASK_MEMORY, disk=disk, gpu=host.gpu_of(slot)
    )
    data = _input(project, coordinator, order)
    most_output = output_limit(coordinator.most_uploaded(attempt))
    return [
        tag(
            "file_info",
            name=incoming,
            download_url=f"{url}boinc/tasks/{incoming}",
            md5_cksum=hashlib.md5(data, usedforsecurity=False).hexdigest(),
            nbytes=len(data),
        ),
        tag(
            "workunit",
            tag("file_ref", file_name=incoming, open_name=task_file.INPUT_NAME),
            name=name,
            app_name=_APP_NAME,
            rsc_fpops_est=seconds * _FLOPS,
            rsc_fpops_bound=max(_TIME_BOUND_FACTOR * seconds, _LEAST_TIME_BOUND) * _FLOPS,
            rsc_memory_bound=needs.memory + TASK_MEMORY,
            # The worker's own limit is the tighter, since it can say what went wrong.
            rsc_disk_bound=disk + TASK_DISK + most_output,
        ),
        tag(
            "file_info",
            name=outgoing,
            max_nbytes=most_output,
            upload_url=f"{url}boinc/upload",
            xml_signature=f"\n{project.seal('upload', attempt)}\n",
        ),
        tag(
            "result",
            tag("file_ref", file_name=outgoing, open_name=task_file.OUTPUT_NAME),
            name=name,
            wu_name=name,
            report_deadline=int(lease.deadline or 0),
            report_immediately=True,
            **_version_of(app),
        ),
    ]


def output_limit(most_uploaded: int) -> int:
    return most_uploaded + task_file.MOST_HEADER_BYTES


def _version_of(app: App) -> dict[str, object]:
    plan_class = app.build.plan_class or None
    return {"platform": app.build.platform, "version_num": app.version, "plan_class": plan_class}


def _input(project: Project, coordinator: WorkspaceCoordinator, order: Order) -> bytes:
    """It is written once, since a task that is sent again must have the same checksum."""
    attempt = order.lease.attempt
    if not (file := project.file(attempt, "in")).exists():
        blobs = dict.fromkeys(order.lease.conf.task.inputs())
        file.parent.mkdir(parents=True, exist_ok=True)
        files = [coordinator.get_blob(attempt, blob) for blob in blobs]
        write_atomically(file, task_file.seal(order.plain(), files))
    return file.read_bytes()
