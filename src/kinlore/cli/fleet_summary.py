"""Hosts and accounts, as tables."""

from collections.abc import Sequence

from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.coordinator.reports.host_status import AccountStatus, HostStatus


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
    people = [["account", "public name", "state", "tokens", "hosts", "credit", "reason"]]
    for a in accounts:
        figures = [str(a.tokens), str(a.hosts), f"{a.credit:,.1f}"]
        people.append([a.name, a.public_name or "-", a.state, *figures, a.reason or ""])
    of_hosts = table(rows) if hosts else "No host has worked here yet."
    invite = "There is no account. 'kinlore invite NAME' makes one."
    return f"{of_hosts}\n\n{table(people) if accounts else invite}"
