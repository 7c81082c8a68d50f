"""A study is about one problem. This keeps what shows whether its environment is still that."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from kinlore.config.fingerprint import Fingerprint
from kinlore.config.settings import Settings
from kinlore.config.values import untagged
from kinlore.coordinator.store import corpus_store, frontier_store, host_store
from kinlore.coordinator.store.schema import hosts, studies
from kinlore.coordinator.store.study import FIT_PHASE, Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery, unpack_discoveries

EDITED = "Its environment was edited while it ran."
OLDER = "Its scores are of an older environment, which behaved differently."
_MOST_DISCOVERIES = 64
_RETRY_SECONDS = 3600.0  # A BOINC host may get a new app meanwhile.


def alike(workspace: Workspace, connection: Connection, settings: Settings) -> list[Study]:
    """Return the studies that make their environment as these settings do, the longest first."""
    query = select(studies).where(
        studies.c.settings["env"].as_string() == settings.env, studies.c.phase != FIT_PHASE
    )
    rows = connection.execute(query.order_by(studies.c.env_steps.desc(), studies.c.id))
    found = [Study(workspace, connection, row) for row in rows]
    wanted = untagged(settings.arguments)
    return [study for study in found if untagged(study.settings.arguments) == wanted]


def stored_episodes(study: Study) -> list[Discovery]:
    """Return episodes that go where random play does not: its agents' latest, and discoveries."""
    played = unpack_discoveries(zlib.decompress(study.row.played)) if study.row.played else []
    return played + corpus_store.sample(study, _MOST_DISCOVERIES)


def keep_played(study: Study, episodes: bytes) -> None:
    study.update(played=zlib.compress(episodes))


def adopt(study: Study, fingerprint: Fingerprint, version: str, twin_matches: bool) -> None:
    """Take the files and packages of an environment that has shown itself to be the same."""
    before = study.fingerprint
    if before is None or not before.is_made_like(fingerprint):
        study.connection.execute(hosts.update().values(differs=None))
        if before or study.facts.version != version:
            # What is under way may have come of a path that the edit changed.
            study.update(code_changed_in=study.open_generation)
            frontier_store.forget(study)
    facts = {"version": version, "twin": study.facts.twin and twin_matches}
    study.update(fingerprint=fingerprint.plain(), facts=study.row.facts | facts, outdated=False)
    study.refreeze()


def outdate(study: Study) -> None:
    study.update(outdated=True)
    if study.row.served and study.row.state == "running":
        study.update(state="failed", error=EDITED)
    if (study.row.error or "").startswith(EDITED):
        study.update(
            error="Its environment has changed, so it cannot go on. The command that began it "
            "starts a new study, or resumes this one once the change is undone."
        )


def version_of(study: Study) -> object:
    """Studies that make their environment alike are about one problem if this is equal."""
    fingerprint, row = study.fingerprint, study.row
    return [fingerprint.problem if fingerprint else [row.code, study.facts.version], row.outdated]


def caveat(study: Study) -> str | None:
    """Say so if its scores are not, or may not be, of the environment as it is now."""
    if study.row.outdated:
        return OLDER
    fingerprint = study.fingerprint
    if edited := fingerprint.edited_files(study.source) if fingerprint else []:
        return (
            f"Its scores are from before an edit of {', '.join(edited[:5])}, so they may be of an "
            "older environment. The command that began the study finds out."
        )
    return None


def awaiting_check(connection: Connection, among: Sequence[int] | None) -> list[int]:
    """Return the studies that an edit has stopped, or that are served with no fingerprint yet."""
    stopped = (studies.c.state == "failed") & studies.c.error.startswith(EDITED)
    unknown = (studies.c.state == "running") & studies.c.fingerprint.is_(None)
    which = studies.c.served if among is None else studies.c.id.in_(among)
    return list(connection.scalars(select(studies.c.id).where(which, stopped | unknown)))


def note_differing_host(study: Study, host: Row[Any], message: str) -> None:
    """It gets no more of the study's work until its worker starts again."""
    entry = {str(study.id): (study.workspace.clock() + _RETRY_SECONDS, message[:300])}
    differs = json.loads(host.differs or "{}") | entry
    host_store.update(study.connection, host.id, differs=json.dumps(differs))
    study.notify(
        "copy differs",
        f"Host {host.id} has another version of the environment, so it gets none of this "
        "study's work. Its owner has been told. Other such hosts are treated alike.",
    )
