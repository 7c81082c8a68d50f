"""What this computer has and can run, and how a study would learn on it."""

import shutil
from pathlib import Path

from kinlore.api.locate import locate
from kinlore.base.errors import InputError, WorkError
from kinlore.base.extras import has_extra
from kinlore.base.platform import resources, system
from kinlore.config.record import Record
from kinlore.config.request import Request
from kinlore.config.resolve import check, resolve
from kinlore.units.host_checks import GpuTest, LearningPath
from kinlore.units.protocol import Gpu
from kinlore.worker import gpus, host_info
from kinlore.worker.host_info import Verdict, check_in_slot, try_pytorch
from kinlore.worker.standalone import probe_alone


class GpuReport(Gpu, Verdict):
    test: GpuTest | None = None


class HostReport(Record):
    system: str
    cpus: int
    memory: int
    free_memory: int
    free_disk: int
    packages: dict[str, str]
    fused: Verdict
    pytorch: Verdict
    gpus: tuple[GpuReport, ...]
    why_no_gpu: str | None
    can_run: dict[str, bool]
    study: LearningPath | None


def examine(folder: Path, study: Request | None = None, *, gpu_test: bool = False) -> HostReport:
    visible = gpus.list_gpus()
    why_no_gpu = None if visible else gpus.why_no_gpu()
    if gpu_test and not visible:
        raise InputError(f"There is no GPU to test: {why_no_gpu}.")
    path = _learning_path(study) if study else None
    packages, (total, free) = host_info.package_versions(), resources.memory()
    fused, pytorch = host_info.try_kernels(), try_pytorch(None)
    cards = [_examine_gpu(gpu, gpu_test) for gpu in visible]
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    return HostReport(
        system=host_info.describe_system(),
        cpus=system.usable_cores(),
        memory=total,
        free_memory=free,
        free_disk=shutil.disk_usage(existing).free,
        packages=packages,
        fused=fused,
        pytorch=pytorch,
        gpus=tuple(cards),
        why_no_gpu=why_no_gpu,
        can_run={
            "scout": "gymnasium" in packages,
            "learn": not (fused.problem and pytorch.problem),
            "gpu": any(not card.problem for card in cards),
            "atari": "ale-py" in packages,
            "ray": has_extra("ray"),
        },
        study=path,
    )


def _examine_gpu(gpu: Gpu, with_test: bool) -> GpuReport:
    verdict, test = try_pytorch(gpu), None
    if with_test and not verdict.problem:
        try:
            test = GpuTest(**check_in_slot("gpu_test", gpus.only(gpu)))
            verdict = Verdict(problem=test.problem)
        except WorkError as error:
            verdict = Verdict.of(error)
    return GpuReport(**gpu.plain(), **verdict.plain(), test=test)


def _learning_path(request: Request) -> LearningPath:
    unresolved = check(request.given)
    facts = probe_alone(unresolved, locate(unresolved, request.folder, None)).facts
    settings = resolve(request.given, facts)
    return LearningPath(**check_in_slot("path", {}, settings=settings.plain(), facts=facts.plain()))
