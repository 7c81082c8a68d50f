"""Which apps a BOINC project's studies need, and what its operator should build."""

from sqlalchemy import Connection, select

from kinlore.coordinator.store import app_store
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.kinds.learn import LearnTask


def unfinished_studies(workspace: Workspace, connection: Connection) -> list[Study]:
    unfinished = studies.c.state.not_in(["done", "cancelled"])
    rows = connection.execute(select(studies).filter_by(served=True).where(unfinished))
    return [Study(workspace, connection, row) for row in rows]


def needs_torch(study: Study) -> bool:
    return LearnTask.uses_torch(study.settings, study.facts)


def app_advice(workspace: Workspace) -> list[str]:
    """Return a sentence for each reason why BOINC hosts would be left without work."""
    with workspace.database.reading() as connection:
        apps, sent = app_store.every(connection), app_store.current(connection)
        wanting = [s.name for s in unfinished_studies(workspace, connection) if needs_torch(s)]
    served = {platform for platform, _ in sent}
    with_gpu = {platform for platform, plan_class in sent if plan_class == app_store.CUDA}
    with_torch = {app.build.platform for app in sent.values() if "torch" in app.build.packages}
    outdated = [app.build for app in apps if app.build.is_outdated and not app.withdrawn]
    advice = [
        f"The BOINC app for {build.platform}{' with a GPU' * build.uses_gpu} was built by an "
        "earlier kinlore, and is no longer sent. Run 'kinlore boinc bundle' again on that platform."
        for build in outdated
        if build.platform not in (with_gpu if build.uses_gpu else served)
    ]
    advice += [
        f"The study '{name}' learns with PyTorch, which the BOINC app for {platform} lacks. Run "
        "'kinlore boinc bundle --pytorch' on that platform."
        for platform in sorted(served - with_torch)
        for name in wanting
    ]
    return list(dict.fromkeys(advice))
