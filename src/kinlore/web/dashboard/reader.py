"""The documents behind the pages. Each is read in one transaction, and has a bounded size."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, Connection, func, literal_column, select, true

from kinlore.config.keys import flatten
from kinlore.coordinator.reports.comparison import compare
from kinlore.coordinator.reports.curves import Axes
from kinlore.coordinator.reports.labels import Configuration, shareable
from kinlore.coordinator.reports.search.fields import Target
from kinlore.coordinator.reports.search.run import compile_search, search, searching
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.reports.verdicts import winners
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.schema import (
    accounts,
    attempts,
    discoveries,
    evidence,
    generations,
    hosts,
    studies,
    units,
)
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Evidence
from kinlore.web.dashboard import groups, lineage
from kinlore.web.dashboard.paging import Document, View, in_order
from kinlore.web.guards import Refusal

_SEARCH_SECONDS, _COUNT_STEPS = 5, 60_000
_CURVE_POINTS, _AGENTS_SHOWN, _LATEST_FAILURES = 400, 24, 1000
_WITH_STUDY = attempts.outerjoin(units).outerjoin(studies)


@dataclass(frozen=True)
class Reader:
    """It gives the operator everything. `PublicReader` narrows each document."""

    workspace: Workspace
    connection: Connection

    visible_studies: ClassVar[ColumnElement[bool]] = true()
    visible_hosts: ClassVar[ColumnElement[bool]] = true()
    host_name: ClassVar[ColumnElement[Any]] = attempts.c.host
    account_name: ClassVar[ColumnElement[Any]] = accounts.c.name
    cause: ClassVar[ColumnElement[Any]] = attempts.c.cause

    def restrict(self, target: Target) -> Target:
        return target

    def screen(self, study: Study, values: Configuration) -> Configuration:
        """Return the settings that a group's label may show."""
        return values

    def listing(self, among: str, query: str, view: View, **equal: object) -> Document:
        found = search(
            self.workspace, self.connection, among, query, limit=view.size, offset=view.offset,
            equal=equal, sort=view.sort, seconds=_SEARCH_SECONDS, restrict=self.restrict,
            count_steps=math.inf if view.counts_all else _COUNT_STEPS,
        )  # fmt: skip
        return view.listing(found.items, found.total, found.is_exact) | {"hints": found.hints}

    def comparison(self, query: str, view: View, axes: Axes, *, for_file: bool = False) -> Document:
        """The studies that match, grouped over their seeds. A page holds whole groups."""
        *_, matching = compile_search(
            self.workspace, self.connection, "studies", query, self.restrict
        )
        with searching(self.connection, _SEARCH_SECONDS):
            pages = groups.pages_of(self.connection, matching)
        ids = pages[view.page - 1] if view.page <= len(pages) else []
        rows = self.connection.execute(select(studies).where(studies.c.id.in_(ids)).order_by("id"))

        def screen(study: Study, values: Configuration) -> Configuration:
            return self.screen(study, shareable(study, values) if for_file else values)

        found = compare([Study(self.workspace, self.connection, row) for row in rows], axes, screen)
        styles = groups.styles(self.connection, self.visible_studies)
        items = [
            group.plain() | {"style": styles[group.studies[0].id]}
            for group in sorted(found, key=groups.best_first)
        ]
        envs = {group.env for group in found}
        return {
            "items": in_order(items, view.sort),
            "winners": {env: winners([g for g in found if g.env == env]) for env in envs},
            "page": view.page,
            "has_next": view.page < len(pages),
            "sort": view.sort,
        }

    def open(self, study_id: int) -> Study:
        query = select(studies).filter_by(id=study_id).where(self.visible_studies)
        if row := self.connection.execute(query).first():
            return Study(self.workspace, self.connection, row)
        raise Refusal(404, f"There is no study {study_id}.")

    def study(self, study_id: int) -> Document:
        study = self.open(study_id)
        status = read_status(study, most_agents=_AGENTS_SHOWN).plain()
        told = {"id": study.id, "description": study.settings.description}
        return status | told | {"settings": flatten(study.settings.plain())}

    def generations(self, study_id: int, view: View | None) -> Document:
        """Without a view, give some from all over, for a curve."""
        closed, number = self.open(study_id).row.generation, generations.c.number
        columns = (generations.c[n] for n in ("env_steps", "seconds", "best_agent", "scalars"))
        query = select(number, *columns).where(generations.c.study_id == study_id).order_by(number)
        if view:
            return view.query(self.connection, query, "number")
        query = query.where((closed - number) % (closed // _CURVE_POINTS + 1) == 0)
        return {"items": list(map(dict, self.connection.execute(query).mappings()))}

    def agent(self, study_id: int, name: str) -> Document:
        """With who found the discoveries that it, or else the last of its line, imitated."""
        agent = lineage.describe_agent(self.open(study_id), name)
        ids = json.dumps([each["attempt"] for each in agent["finders"]])
        who = self.host_name.label("host"), attempts.c.host_id, self.account_name.label("account")
        source = attempts.outerjoin(hosts, hosts.c.id == attempts.c.host_id).outerjoin(accounts)
        query = select(attempts.c.id.label("attempt"), *who).select_from(source)
        wanted = attempts.c.id.in_(select(func.json_each(ids).table_valued("value").c.value))
        rows = {r["attempt"]: r for r in self.connection.execute(query.where(wanted)).mappings()}
        nobody = dict.fromkeys(("host", "host_id", "account"))
        finders = [{**each, **rows.get(each["attempt"], nobody)} for each in agent["finders"]]
        return agent | {"finders": finders}

    def finders(self, study_id: int, view: View) -> Document:
        """Who found what: the hosts, and through them scouts, agents or imports."""
        who = self.host_name.label("host"), attempts.c.host_id, discoveries.c.origin
        count = func.count().label("discoveries")
        best = func.max(discoveries.c.total).label("best_return")
        query = (
            select(*who, count, best)
            .select_from(discoveries.outerjoin(attempts, attempts.c.id == discoveries.c.attempt_id))
            .where(discoveries.c.study_id == self.open(study_id).id)
            .group_by(*who)
        )
        return view.query(self.connection, query, "-discoveries")

    def capacity(self) -> Document:
        online = host_store.is_online(self.workspace.clock())
        sums = {
            n: func.total(func.json_extract(hosts.c.profile, f"$.{n}")) for n in ("slots", "memory")
        }
        sums |= {"gpus": func.total(func.json_array_length(hosts.c.profile, "$.gpus"))}
        query = select(func.count().label("online"), *(s.label(n) for n, s in sums.items()))
        totals = self.connection.execute(query.where(online, self.visible_hosts)).mappings().one()
        running = select(func.count()).select_from(_WITH_STUDY)
        running = running.where(attempts.c.state == "running", self.visible_studies)
        return {n: int(value) for n, value in totals.items()} | {
            "running": self.connection.scalar(running)
        }

    def credit(self, view: View) -> Document:
        credit = func.total(hosts.c.credit).label("credit")
        counts = func.count().label("hosts"), func.sum(hosts.c.done).label("done")
        query = select(self.account_name.label("name"), *counts, credit)
        query = query.select_from(accounts.join(hosts)).group_by(accounts.c.id)
        return view.query(self.connection, query, "-credit")

    def failures(self) -> Document:
        """The latest, counted by cause."""
        failed = attempts.c.state == literal_column("'failed'")
        query = select(attempts.c.id, self.cause.label("cause"), attempts.c.host_id)
        query = query.select_from(_WITH_STUDY).where(failed, self.visible_studies)
        rows = self.connection.execute(
            query.order_by(attempts.c.id.desc()).limit(_LATEST_FAILURES)
        ).all()
        items = []
        for cause, count in Counter(row.cause for row in rows).most_common():
            own = [row for row in rows if row.cause == cause]
            known = CAUSES.get(cause, CAUSES["unknown"])._asdict()
            seen = {"hosts": len({row.host_id for row in own}), "latest": own[0].id}
            items.append({"cause": cause, "attempts": count} | seen | known)
        return {"items": items, "counted": len(rows)}

    def attempt(self, attempt_id: int) -> Document:
        if not (found := self.listing("attempts", "", View(), id=attempt_id)["items"]):
            raise Refusal(404, f"There is no attempt {attempt_id}.")
        query = select(attempts.c.message, evidence.c.record).outerjoin(evidence)
        message, record = self.connection.execute(query.where(attempts.c.id == attempt_id)).one()
        cause = CAUSES.get(found[0]["cause"])
        told = {"message": message, "advice": cause.advice if cause else None}
        return found[0] | told | {"record": Evidence(**record).plain() if record else None}
