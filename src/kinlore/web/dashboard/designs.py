"""A design study's pages: its problems, and each one's best solution, history and finder.

Every field is named here, and all may be public: a served study's problems are what it shows.
"""

import base64
import re
import zlib
from typing import Any

from sqlalchemy import Select, func, select

from kinlore.coordinator.store.schema import (
    accounts,
    attempts,
    design_problems,
    design_records,
    hosts,
)
from kinlore.web.dashboard import charts
from kinlore.web.dashboard.asked import Asked
from kinlore.web.dashboard.paging import Document
from kinlore.web.dashboard.reader import Reader
from kinlore.web.guards import Refusal

_PROBLEM, _RECORD = design_problems.c, design_records.c
_MOST_POINTS = 400


def _with_finder(reader: Reader, query: Select[Any]) -> Select[Any]:
    who = reader.host_name.label("host"), attempts.c.host_id, reader.account_name.label("account")
    return (
        query.add_columns(_RECORD.total.label("return"), _RECORD.seconds, _RECORD.finder, *who)
        .outerjoin(attempts, attempts.c.id == _RECORD.attempt_id)
        .outerjoin(hosts, hosts.c.id == attempts.c.host_id)
        .outerjoin(accounts, accounts.c.id == hosts.c.account_id)
    )


def _problems(reader: Reader, study_id: int) -> Select[Any]:
    query = select(*_PROBLEM["seed", "name", "solved", "discovery_id"])
    query = query.where(_PROBLEM.study_id == reader.open(study_id).id)
    return _with_finder(reader, query.outerjoin(design_records, _RECORD.id == _PROBLEM.record_id))


def problems(reader: Reader, asked: Asked) -> Document:
    return asked.view().query(reader.connection, _problems(reader, asked.id), "seed")


def problem(reader: Reader, asked: Asked) -> Document:
    seed = asked.text("seed")
    query = _problems(reader, asked.id).add_columns(_RECORD.solution, _PROBLEM.drawing)
    row = None
    if re.fullmatch("[0-9]{1,19}", seed) and int(seed) < 2**63:
        row = reader.connection.execute(query.where(_PROBLEM.seed == int(seed))).mappings().first()
    if row is None:
        raise Refusal(404, "This study has no such problem.")
    # As an image's source, an SVG can run no script and load nothing.
    drawing = row["drawing"] and base64.b64encode(zlib.decompress(row["drawing"])).decode()
    records = select(*_RECORD["id", "solved", "generation", "env_steps"])
    records = records.where(_RECORD.study_id == asked.id, _RECORD.seed == int(seed))
    latest = records.with_only_columns(_RECORD.seconds, _RECORD.total).order_by(_RECORD.id.desc())
    curve = reader.connection.execute(latest.limit(_MOST_POINTS)).all()
    return dict(row) | {
        "drawing": drawing and f"data:image/svg+xml;base64,{drawing}",
        "history": asked.view().query(reader.connection, _with_finder(reader, records), "-id"),
        "curve": [tuple(point) for point in reversed(curve)],
    }


def study_page(reader: Reader, asked: Asked) -> Document:
    study, closed = reader.study(asked.id), reader.generations(asked.id, None)["items"]
    firsts = select(func.min(_RECORD.seconds)).filter_by(study_id=asked.id, solved=True)
    times = sorted(reader.connection.scalars(firsts.group_by(_RECORD.seed)))
    solved = [(seconds, count) for count, seconds in enumerate(times, 1)]
    solved = solved[:: len(solved) // _MOST_POINTS + 1]
    points = [(0, 0), *solved, (max([study["seconds"], *times]), len(times))] if times else []
    if figure := charts.staircase(points, f"solved, of {study['problems']['total']:,}"):
        figure["layout"]["yaxis"] |= charts.solved_axis(study["problems"]["total"])
    means = [(g["seconds"], g["scalars"].get("problems/mean_return")) for g in closed]
    return {
        "study": study,
        "found": problems(reader, asked),
        "solved": figure,
        "returns": charts.staircase([point for point in means if point[1] is not None], "return"),
    }


def problem_page(reader: Reader, asked: Asked) -> Document:
    found = problem(reader, asked)
    curve = charts.staircase(found["curve"], "return")
    return {"study": reader.study(asked.id), "design": found, "curve": curve}
