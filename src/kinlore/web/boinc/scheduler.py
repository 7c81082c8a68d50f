"""Answer one scheduler request: take its reports, abort what is not needed, and send work."""

import itertools
from xml.etree.ElementTree import Element

from kinlore.base.errors import WorkError
from kinlore.coordinator.dispatch import volunteers
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store import accounts, app_store, host_store, teams
from kinlore.coordinator.store.app_store import App
from kinlore.coordinator.store.credit import credit_of
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Idle
from kinlore.web.boinc import feed, markup, records, reports, tasks
from kinlore.web.boinc.advice import advice_for
from kinlore.web.boinc.hosts import Offer, read_offer, wants_work
from kinlore.web.boinc.identity import Identity
from kinlore.web.boinc.markup import Markup, message, tag
from kinlore.web.boinc.project import Project

_MOST_TASKS = 2048  # In one request. The client reports the rest again.
_SHORTEST_DELAY, _LONGEST_DELAY, _DELAY_SHARE = 2.0, 600.0, 0.1  # Of a unit's length.
_REASON_DELAY, _REFUSED_DELAY = 20.0, 600.0
_LATE_SECONDS = 90.0  # A host that is so late for its next call is away.
_LINKS = {  # The buttons of BOINC Manager.
    "account": ("Your account", "Your name, team, computers and choice of work"),
    "leaders": ("Leader boards", "The volunteers and teams with the most credit"),
    "studies": ("Progress", "What the studies have found so far"),
}


def refusal(
    project: Project, reason: str, delay: float = _REFUSED_DELAY, *, notice: bool = False
) -> Markup:
    return _reply(project, delay, [message(reason, notice=notice)])


def _reply(project: Project, delay: float, parts: list[Markup], **fields: object) -> Markup:
    """With a next call always set, the client's own back-off never holds it off."""
    return tag(
        "scheduler_reply",
        parts,
        scheduler_version=720,
        project_name=project.name,
        request_delay=max(1, round(delay / 4)),
        next_rpc_delay=round(delay),
        dont_use_dcf=True,
        **fields,
    )


class Exchange:
    def __init__(self, project: Project, url: str, request: Element, account: int) -> None:
        self._project, self._url, self._request, self._account = project, url, request, account
        self._parts: list[Markup] = []
        self._waits: list[float] = []
        workspace, claimed = project.workspace, int(markup.number(request, "hostid"))
        cpid = markup.text(request, "host_info/host_cpid")
        sequence = int(markup.number(request, "rpc_seqno"))
        with workspace.database.writing() as connection:
            now = workspace.clock()
            caller, self._host = volunteers.identify(
                connection, account, claimed, cpid, sequence, now
            )
            if (hardware := records.read_hardware(request)) != self._host.hardware:
                volunteers.update_host(connection, self._host.host_id, hardware=hardware)
            self._owner = accounts.by_id(connection, account)
            self._identity = Identity(project, self._owner)
            if not accounts.is_weak(markup.text(request, "authenticator")):
                self._identity.adopt(connection, markup.text(request, "cross_project_id"))
            self._apps = app_store.current(connection)
            host = host_store.find(connection, caller)
        self._known_profile, self._barred = host.profile, host_store.why_barred(host, now)
        self._is_new = claimed != self._host.host_id
        self._coordinator = WorkspaceCoordinator(workspace, caller)

    def answer(self) -> Markup:
        self._take_reports()
        wishes, had = volunteers.preferences_of(self._owner), set(self._host.apps or ())
        offer = read_offer(self._request, wishes, self._apps, had)
        if offer.profile.model_dump_json() != self._known_profile:
            self._coordinator.register(offer.profile)
        sent = self._send_work(offer, self._abort_unneeded())
        workspace = self._project.workspace
        delay = min(max(min(self._waits, default=_LONGEST_DELAY), _SHORTEST_DELAY), _LONGEST_DELAY)
        host_id, now = self._host.host_id, workspace.clock()
        with workspace.database.writing(durably=False) as connection:
            # It has set the room for these aside, so they count against its disk no more.
            volunteers.update_host(connection, host_id, apps=sorted(had | sent.keys()))
            host_store.update(connection, host_id, online_seconds=delay + _LATE_SECONDS)
            user = credit_of(connection, account_id=self._account).as_of(now)
            host = credit_of(connection, id=host_id).as_of(now)
            team = teams.of_account(connection, self._owner)
        key = self._project.folder.public_key
        needs_key = key.exists() and not markup.text(self._request, "code_sign_key")
        apps = [part for app in sent.values() for part in tasks.describe_app(app, self._url)]
        return _reply(
            self._project,
            delay,
            [*dict.fromkeys(apps), *self._parts, *self._links()],
            **self._identity.reply_fields(),
            user_name=self._owner.public_name or self._owner.name,
            teamid=team.id if team else 0,
            team_name=team.name if team else "",  # An empty one clears the client's.
            hostid=self._host.host_id if self._is_new else None,  # Told again, it would start over.
            user_total_credit=f"{user.total:f}",
            user_expavg_credit=f"{user.recent:f}",
            host_total_credit=f"{host.total:f}",
            host_expavg_credit=f"{host.recent:f}",
            code_sign_key=f"\n{key.read_text()}" if needs_key else None,
        )

    def _links(self) -> list[Markup]:
        buttons = [
            tag("gui_url", name=name, description=description, url=self._url + path)
            for path, (name, description) in _LINKS.items()
        ]
        news = tag("rss_feed", url=self._url + feed.PATH, poll_interval=feed.POLL_SECONDS)
        return [tag("gui_urls", buttons), tag("rss_feeds", news)]

    def _take_reports(self) -> None:
        """Even that of an unknown task is acknowledged, or it would come for ever."""
        for report in itertools.islice(self._request.iterfind("result"), _MOST_TASKS):
            name = markup.text(report, "name")
            self._parts.append(tag("result_ack", name=name))
            attempt = self._project.attempt_of_task(name)
            if attempt is None or not self._coordinator.most_uploaded(attempt):
                continue
            file = self._project.file(attempt, "out")
            failure = reports.settle(self._coordinator, attempt, report, file)
            self._project.forget_files(attempt)
            if failure and failure.blame != "none":
                cause = failure.cause if failure.cause in CAUSES else "unknown"
                first_line = failure.message.strip().partition("\n")[0][:300]
                told = f"Task {name} failed ({cause}). {first_line} {advice_for(cause, boinc=True)}"
                self._parts.append(message(told, notice=CAUSES[cause].blame == "host"))

    def _abort_unneeded(self) -> set[int]:
        """Return the attempts that the host says it still has."""
        held = set()
        for other in itertools.islice(
            self._request.iterfind("other_results/other_result"), _MOST_TASKS
        ):
            name = markup.text(other, "name")
            attempt = self._project.attempt_of_task(name)
            if attempt is not None and self._coordinator.progress(attempt, None):
                held.add(attempt)
            else:
                self._parts.append(tag("result_abort", name=name))
        return held

    def _send_work(self, offer: Offer, held: set[int]) -> dict[int, App]:
        """A lease that the host does not know of was lost on the way, so it is sent again."""
        leased, sent, reasons, refused = self._coordinator.leases(), {}, [], set()
        # A late task has lost its lease, but still takes up a core.
        room = offer.profile.slots - len(held)
        for slot in sorted(range(offer.profile.slots), key=lambda slot: slot not in leased):
            attempt, expected = leased.get(slot, (None, None))
            app, on_gpu = offer.app_of(slot), offer.profile.gpu_of(slot) is not None
            if attempt in held:
                self._waits.append(_DELAY_SHARE * (expected or 60))
            elif (
                app
                and room > 0
                and on_gpu not in refused
                and wants_work(self._request, on_gpu=on_gpu)
            ):
                lease = self._coordinator.claim(slot)
                if isinstance(lease, Idle):
                    refused.add(on_gpu)
                    reasons.append(lease.reason or "No unit is waiting just now.")
                    self._waits.append(
                        max(lease.wait_seconds, _REASON_DELAY if lease.reason else 0)
                    )
                    continue
                app = offer.smallest_for(lease.conf, app)
                arguments = self._project, self._url, self._coordinator, lease, offer.profile
                try:
                    self._parts += tasks.describe_task(*arguments, slot, app)
                except WorkError:  # An input was lost. Another unit takes this one's place.
                    reasons.append("The unit was called off, and another will follow.")
                    self._waits.append(_SHORTEST_DELAY)
                    continue
                self._waits.append(_DELAY_SHARE * (lease.expected_seconds or 60))
                sent[app.version], room = app, room - 1
        if not sent and any(wants_work(self._request, on_gpu=kind) for kind in (False, True)):
            full = [f"It has the {len(held)} tasks that it can run at once."] * (room <= 0)
            # The CPU's reason goes first, as the likelier to matter.
            why = dict.fromkeys(full or [*reasons[::-1], *offer.problems[::-1]])
            lasting = bool(self._barred) or offer.app_of(0) is None
            self._parts.append(message(" ".join(["No work was sent.", *why]), notice=lasting))
        return sent
