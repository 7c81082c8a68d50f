"""Which groups of seeds a page compares, and the colour that each keeps."""

import itertools
from collections import defaultdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, func, select

from kinlore.coordinator.reports.comparison import Group, without_seed
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.study import FIT_PHASE
from kinlore.web.dashboard.charts import COLOUR_COUNT

STUDIES_ON_A_PAGE = 100
_BUDGET = case(
    (func.json_extract(studies.c.settings, "$.open_budget") == 1, None),
    else_=func.json_extract(studies.c.settings, "$.env_steps"),
)
# All of a group's studies have the same of these, which are quick to read.
_ALIKE = func.json_remove(studies.c.identity, "$.seed"), _BUDGET


def pages_of(connection: Connection, matching: Select[Any]) -> list[list[int]]:
    """Return the studies' ids, the newest first, with no group split between pages."""
    query = matching.with_only_columns(func.group_concat(studies.c.id))
    query = query.where(studies.c.phase != FIT_PHASE).group_by(*_ALIKE)
    pages: list[list[int]] = []
    for ids in connection.scalars(query.order_by(func.max(studies.c.id).desc())):
        if not pages or len(pages[-1]) >= STUDIES_ON_A_PAGE:
            pages.append([])
        pages[-1] += map(int, ids.split(","))
    return pages


def styles(connection: Connection, visible: ColumnElement[bool]) -> dict[int, int]:
    """Number the studies for their colours and dashes, alike for seeds and apart for the rest.

    A number follows from older studies alone, so searching, sorting or training changes none.
    """
    env = studies.c.settings["env"].as_string()
    query = select(studies.c.id, studies.c.name, env, *_ALIKE).where(visible)
    taken: defaultdict[str, dict[object, int]] = defaultdict(dict)
    found = {}
    for study_id, name, of_env, *alike in connection.execute(query.order_by(studies.c.id)):
        own, key = taken[of_env], (without_seed(name), *alike)
        if key not in own:
            # Counting on from the id, not from 0, keeps most colours when a study is deleted.
            lap, used = divmod(len(own), COLOUR_COUNT)
            recent = set(itertools.islice(reversed(own.values()), used))
            turns = ((study_id - 1 + n) % COLOUR_COUNT for n in range(COLOUR_COUNT))
            own[key] = next(s for n in turns if (s := lap * COLOUR_COUNT + n) not in recent)
        found[study_id] = own[key]
    return found


def best_first(group: Group) -> tuple[bool, bool, float]:
    score = group.scores.get(group.objective)
    is_apart = not group.finished or group.older_environment is not None
    return score is None, is_apart, score.mean * (1 if group.minimize else -1) if score else 0.0
