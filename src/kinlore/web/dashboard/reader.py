"""The documents behind the pages. Each is read in one transaction, and has a bounded size."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlalchemy import ColumnElement, Connection, func, literal_column, select, true

from kinlore.config.keys import flatten
from kinlore.coordinator.reports import host_status
from kinlore.coordinator.reports.comparison import compare
from kinlore.coordinator.reports.search.fields import Target
from kinlore.coordinator.reports.search.run import search
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.store.schema import (
    accounts,
    agents,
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
from kinlore.web.guards import Refusal

Document = dict[str, Any]
PAGE_SIZE = 50
_SEARCH_SECONDS = 5
_CURVE_POINTS, _AGENTS_SHOWN = 400, 24
_FAMILY_GENERATIONS, _LATEST_FAILURES = 12, 1000
_WITH_STUDY = attempts.outerjoin(units).outerjoin(studies)


def _paged(items: list[Any], page: int) -> Document:
    """`items` has one more than a page if there is a next."""
    return {"items": items[:PAGE_SIZE], "page": page, "has_next": len(items) > PAGE_SIZE}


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

    def listing(
        self, among: str, query: str, page: int, best_first: str | None = None, **equal: object
    ) -> Document:
        found = search(
            self.workspace, self.connection, among, query, limit=PAGE_SIZE + 1,
            offset=(page - 1) * PAGE_SIZE, equal=equal, best_first=best_first,
            seconds=_SEARCH_SECONDS, restrict=self.restrict,
        )  # fmt: skip
        return _paged(found, page)

    def comparison(self, query: str, page: int) -> Document:
        """The studies of one page of a search, grouped over their seeds."""
        found = self.listing("studies", query, page)
        groups = compare([self.open(item["id"]) for item in found["items"][::-1]])
        own = {"studies": {"__all__": {"curve", "versions"}}}
        return found | {"items": [group.model_dump(mode="json", exclude=own) for group in groups]}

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

    def generations(self, study_id: int, page: int | None) -> Document:
        """Without a page, give some from all over, for a curve."""
        closed, number = self.open(study_id).row.generation, generations.c.number
        columns = (generations.c[n] for n in ("env_steps", "seconds", "best_agent", "scalars"))
        query = select(number, *columns).where(generations.c.study_id == study_id).order_by(number)
        if page is None:
            query = query.where((closed - number) % (closed // _CURVE_POINTS + 1) == 0)
        else:
            query = query.offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)
        rows = [dict(row) for row in self.connection.execute(query).mappings()]
        return {"items": rows} if page is None else _paged(rows, page)

    def family(self, study_id: int, page: int) -> Document:
        """The best agents of a dozen generations, from the latest back, with each mutation."""
        last = self.open(study_id).row.generation - (page - 1) * _FAMILY_GENERATIONS
        first = last - _FAMILY_GENERATIONS + 1
        best = func.json_extract(agents.c.scores, "$.return").desc()
        query = select(agents).filter_by(study_id=study_id).order_by(best, agents.c.place)
        rows = [
            row
            for number in range(max(first, 0), last + 1)
            for row in self.connection.execute(
                query.filter_by(generation=number).limit(_AGENTS_SHOWN)
            )
        ]
        ids = {parent for row in rows for parent in row.parents[:_AGENTS_SHOWN]}
        parents = {
            p.id: p for p in self.connection.execute(select(agents).where(agents.c.id.in_(ids)))
        }
        items = []
        for row in sorted(rows, key=lambda row: (row.generation, row.place)):
            own = [parents[parent] for parent in row.parents[:_AGENTS_SHOWN]]
            item = {name: getattr(row, name) for name in ("name", "generation", "hyperparameters")}
            item |= {"parents": [p.name for p in own], "return": (row.scores or {}).get("return")}
            changes = _changes(own[0].hyperparameters, row.hyperparameters) if own else {}
            items.append(item | {"mutations": changes})
        return {"items": items, "page": page, "has_next": first > 0}

    def finders(self, study_id: int, page: int) -> Document:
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
        return self._page_of(query.order_by(count.desc()), page)

    def capacity(self) -> Document:
        online = hosts.c.seen_at > self.workspace.clock() - host_status.ONLINE_SECONDS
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

    def credit(self, page: int) -> Document:
        credit = func.total(hosts.c.credit).label("credit")
        counts = func.count().label("hosts"), func.sum(hosts.c.done).label("done")
        query = select(self.account_name.label("name"), *counts, credit)
        query = query.select_from(accounts.join(hosts)).group_by(accounts.c.id)
        return self._page_of(query.order_by(credit.desc(), accounts.c.id), page)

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
        if not (found := self.listing("attempts", "", 1, id=attempt_id)["items"]):
            raise Refusal(404, f"There is no attempt {attempt_id}.")
        query = select(attempts.c.message, evidence.c.record).outerjoin(evidence)
        message, record = self.connection.execute(query.where(attempts.c.id == attempt_id)).one()
        cause = CAUSES.get(found[0]["cause"])
        told = {"message": message, "advice": cause.advice if cause else None}
        return found[0] | told | {"record": Evidence(**record).plain() if record else None}

    def _page_of(self, query: Any, page: int) -> Document:
        rows = self.connection.execute(query.offset((page - 1) * PAGE_SIZE)).mappings()
        return _paged(list(map(dict, itertools.islice(rows, PAGE_SIZE + 1))), page)


def _changes(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, list[float]]:
    return {name: [before[name], value] for name, value in after.items() if before[name] != value}
