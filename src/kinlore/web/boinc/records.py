"""Accounts, teams and hosts as BOINC describes them to other sites: these fields, and no others."""

from xml.etree.ElementTree import Element

from kinlore.coordinator.reports.standings import Entry, Standings
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.credit import DAY, Credit
from kinlore.web.boinc import markup
from kinlore.web.boinc.identity import Identity
from kinlore.web.boinc.markup import Markup, tag

COUNTRY = "International"  # None is asked for.
_TEAM_TYPE = 1  # "Unclassified"
_HARDWARE_TEXTS = ("p_vendor", "p_model", "os_name", "os_version")
_HARDWARE_NUMBERS = ("p_ncpus", "p_fpops", "p_iops", "m_nbytes")


def read_hardware(request: Element) -> dict[str, object]:
    texts = {name: markup.text(request, f"host_info/{name}") for name in _HARDWARE_TEXTS}
    return texts | {n: int(markup.number(request, f"host_info/{n}")) for n in _HARDWARE_NUMBERS}


def user(entry: Entry, cpid: str | None, now: float, *hosts: Markup) -> Markup:
    return tag(
        "user",
        hosts,
        id=entry.row.id,
        name=entry.name,
        create_time=int(entry.row.created_at),
        **_credit(entry.credit, now),
        cpid=cpid,
        country=COUNTRY,
        teamid=entry.row.team_id or 0,
    )


def team(entry: Entry, standings: Standings) -> Markup:
    founder = standings.accounts.get(entry.row.founder_id)
    founder = founder if founder and founder.row.exported else None
    return tag(
        "team",
        id=entry.row.id,
        type=_TEAM_TYPE,
        name=entry.name,
        userid=founder.row.id if founder else 0,
        **_credit(entry.credit, standings.at),
        founder_name=founder.name if founder else "",
        create_time=int(entry.row.created_at),
        url=entry.row.url,
        description=markup.as_html(" ".join(entry.row.description.split())),
        country=COUNTRY,
    )


def host(entry: Entry, identity: Identity, now: float, **more: object) -> Markup:
    row = entry.row
    hardware = dict.fromkeys(_HARDWARE_TEXTS, "") | dict.fromkeys(_HARDWARE_NUMBERS, 0)
    hardware |= row.hardware or {"p_ncpus": host_store.read_profile(row.profile).slots}
    return tag(
        "host",
        id=row.id,
        **more,
        **_credit(entry.credit, now),
        **hardware,
        ncpus=hardware["p_ncpus"],  # The export's name for it.
        create_time=int(row.created_at),
        rpc_time=int(row.seen_at),
        host_cpid=identity.host_cpid(row),
    )


def _credit(credit: Credit, now: float) -> dict[str, str]:
    """An idle average fades once a day, so that a file's ETag holds between two requests."""
    credit = credit.as_of(now // DAY * DAY)
    values = {"total_credit": credit.total, "expavg_credit": credit.recent}
    return {name: f"{value:f}" for name, value in (values | {"expavg_time": credit.at}).items()}
