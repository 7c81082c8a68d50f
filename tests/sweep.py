"""Cheap studies: copies of a real study's rows, with other settings and scores."""

from sqlalchemy import select

from kinlore.config.keys import flatten, nest
from kinlore.coordinator.store.schema import agents, generations, studies


def copy_study(workspace, name, seed, changes, score, *, generation=None, success=None, **row):
    """Its curve rises to `score`. With `generation`, it has come only so far."""
    with workspace.database.writing() as connection:

        def rows(table, **where):
            return connection.execute(select(table).filter_by(**where)).mappings().all()

        def add(table, values):
            return connection.execute(table.insert(), {**values, "id": None}).lastrowid

        (model,) = rows(studies, id=1)
        changes = changes | {"seed": seed}
        own = {"name": name, "settings": nest(flatten(model["settings"]) | changes)}
        own |= {"identity": model["identity"] | changes, "state": "done"}
        own |= {"generation": generation, "state": "running", "served": True} if generation else {}
        study = add(studies, {**model, **own, **row})
        ids, scores = {}, {"return": score} | ({} if success is None else {"success": success})
        for agent in sorted(rows(agents, study_id=1), key=lambda agent: agent["id"]):
            copied = {"study_id": study, "parents": [ids[parent] for parent in agent["parents"]]}
            copied |= {"scores": scores} if agent["id"] == model["best_agent_id"] else {}
            ids[agent["id"]] = add(agents, {**agent, **copied})
        best = {"best_agent_id": ids[model["best_agent_id"]]}
        connection.execute(studies.update().filter_by(id=study).values(best))
        for each in rows(generations, study_id=1)[:generation]:
            rising = {"best/return": score * each["number"] / model["generation"]}
            add(generations, {**each, "study_id": study, "scalars": each["scalars"] | rising})
        return study
