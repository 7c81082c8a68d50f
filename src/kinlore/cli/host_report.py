"""What `doctor` found, in words."""

from kinlore.api.doctor import GpuReport, HostReport
from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.units.host_checks import GpuTest
from kinlore.worker.host_info import Verdict

_ABILITIES = {
    "scout": ("scouting", ""),
    "learn": ("learning", ""),
    "gpu": ("learning on a GPU", ""),
    "atari": ("Atari", " (needs the extra 'atari')"),
    "ray": ("--engine ray", " (needs the extra 'ray')"),
}
_PATHS = {
    "fused": "takes the fused CPU path",
    "pytorch": "takes PyTorch on the CPU",
    "gpu": "takes PyTorch on a GPU",
    None: "cannot learn here",
}


def describe_host_report(report: HostReport) -> str:
    rows = [
        ["System", f"{report.system}, {report.cpus} usable cores"],
        ["Memory", f"{size(report.memory)}, of which {size(report.free_memory)} are free"],
        ["Disk", f"{size(report.free_disk)} free"],
        ["Packages", ", ".join(f"{name} {version}" for name, version in report.packages.items())],
        *_verdict("Fused CPU path", report.fused, "works; studies with small networks take it"),
        *_verdict("PyTorch", report.pytorch, "works on the CPU"),
        *(row for gpu in report.gpus for row in _gpu(gpu)),
        *([["GPU", report.why_no_gpu]] if report.why_no_gpu else []),
    ]
    can = [_ABILITIES[name][0] for name, able in report.can_run.items() if able]
    cannot = ["".join(_ABILITIES[name]) for name, able in report.can_run.items() if not able]
    rows += [["Can run", ", ".join(can) or "nothing"], ["Cannot run", ", ".join(cannot) or "-"]]
    if study := report.study:
        device = f" ({study.device})" if study.path in ("pytorch", "gpu") else ""
        rows += [["The study", _PATHS[study.path] + device], ["  Why", study.reason]]
    else:
        rows.append(["A study", "'kinlore doctor STUDY' says which path it takes, and why"])
    return table(rows)


def _verdict(label: str, verdict: Verdict, if_sound: str) -> list[list[str]]:
    return [[label, verdict.problem or if_sound], *_fix(verdict)]


def _fix(verdict: Verdict) -> list[list[str]]:
    return [["  To mend it", verdict.fix]] if verdict.fix else []


def _gpu(gpu: GpuReport) -> list[list[str]]:
    state = f"PyTorch cannot use it: {gpu.problem}" if gpu.problem else "it works"
    card = f"{gpu.name}, {size(gpu.memory)}, compute capability {gpu.capability}"
    tested = _test(gpu.test) if gpu.test and not gpu.problem else []
    return [[f"GPU {gpu.index}", f"{card}; {state}"], *_fix(gpu), *tested]


def _test(test: GpuTest) -> list[list[str]]:
    speeds = test.steps_per_second, test.cpu_steps_per_second
    busy = test.utilisation_percent
    return [
        ["  Test", f"passed: its update differs from the CPU's by {test.difference:.3%}"],
        ["  Speed", "{:,.0f} steps/s on MiniGrid; one CPU core does {:,.0f}".format(*speeds)],
        ["  Utilisation", "not reported by the driver" if busy is None else f"{busy:.0f}%"],
        ["  CUDA graphs", test.remark or "the rollout step and the update are captured"],
    ]
