"""Hosts, and what one can run, in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.coordinator.reports.host_status import AccountStatus, HostStatus

if TYPE_CHECKING:
    from kinlore.api.volunteer import HostReport

_ABILITIES = {
    "scout": ("scouting", ""),
    "learn": ("learning", ""),
    "gpu": ("learning on a GPU", ""),
    "atari": ("Atari", " (needs the extra 'atari')"),
    "ray": ("--engine ray", " (needs the extra 'ray')"),
}


def describe_hosts(hosts: Sequence[HostStatus], accounts: Sequence[AccountStatus]) -> str:
    rows = [
        ["host", "name", "account", "state", "busy", "memory", "GPUs", "done", "failed", "credit"]
    ]
    for host in hosts:
        lent = host.profile
        who = [str(host.id), host.name, host.account or "(trusted)", host.state]
        has = [f"{host.running} of {lent.slots}", size(lent.memory) if lent.memory else "-"]
        counts = (len(lent.gpus), host.done, host.failed)
        rows.append([*who, *has, *(f"{count:,}" for count in counts), f"{host.credit:,.1f}"])
    people = [["account", "state", "tokens", "hosts", "credit", "reason"]] + [
        [a.name, a.state, str(a.tokens), str(a.hosts), f"{a.credit:,.1f}", a.reason or ""]
        for a in accounts
    ]
    of_hosts = table(rows) if hosts else "No host has worked here yet."
    invite = "There is no account. 'kinlore invite NAME' makes one."
    return f"{of_hosts}\n\n{table(people) if accounts else invite}"


def describe_host_report(report: "HostReport") -> str:
    rows = [
        ["System", f"{report.system}, {report.cpus} usable cores"],
        ["Memory", f"{size(report.memory)}, of which {size(report.free_memory)} are free"],
        ["Disk", f"{size(report.free_disk)} free"],
        ["Packages", ", ".join(f"{name} {version}" for name, version in report.packages.items())],
        ["PyTorch", report.pytorch.problem or "works on the CPU"],
    ]
    rows += [["  To mend it", report.pytorch.fix]] if report.pytorch.fix else []
    for gpu in report.gpus:
        state = f"PyTorch cannot use it: {gpu.problem}" if gpu.problem else "it works"
        card = f"{gpu.name}, {size(gpu.memory)}, compute capability {gpu.capability}"
        rows.append([f"GPU {gpu.index}", f"{card}; {state}"])
        rows += [["  To mend it", gpu.fix]] if gpu.fix else []
    rows += [] if report.gpus else [["GPU", "no NVIDIA driver reports one"]]
    can = [_ABILITIES[name][0] for name, able in report.can_run.items() if able]
    cannot = ["".join(_ABILITIES[name]) for name, able in report.can_run.items() if not able]
    rows += [["Can run", ", ".join(can) or "nothing"], ["Cannot run", ", ".join(cannot) or "-"]]
    return table(rows)
