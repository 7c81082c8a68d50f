"""A study's default name, which finds it again and gives none of its arguments away."""

import hmac
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert

from kinlore.config.resolve import default_name
from kinlore.coordinator.dispatch.submission import Problem, Submission
from kinlore.coordinator.store.schema import salts
from kinlore.coordinator.store.workspace import Workspace

_PURPOSE = "study names"


@dataclass(frozen=True, slots=True, kw_only=True)
class _Unsalted(Submission):
    """Its name is public, and its hash would let anyone test guesses at a password."""

    names: tuple[str, ...]


def with_default_name(submission: Submission, label: str, origin: Mapping[str, Any]) -> Submission:
    """An environment that has changed acts like a changed setting."""
    problem, departures = submission.problem, submission.identity | dict(origin)
    numbers = range(1, problem.fingerprint.problem + len(problem.other) + 2)
    names = tuple(
        default_name(label, submission.settings.seed, departures | version)
        for version in [{}, *({"environment": number} for number in numbers)]
    )
    submission = replace(submission, name=_choose(names, problem))
    has_arguments = any(key.startswith(("env_kwargs", "wrappers")) for key in departures)
    # A study from before there were salts keeps its name.
    if not has_arguments or submission.name in problem.same.values():
        return submission
    return _Unsalted(names=names, **_values(submission))


def salted(submissions: Sequence[Submission], workspace: Workspace) -> list[Submission]:
    """Settle the names that had to wait for the workspace to exist."""
    if not any(isinstance(each, _Unsalted) for each in submissions):
        return list(submissions)
    with workspace.database.writing() as connection:
        new = insert(salts).values(purpose=_PURPOSE, value=secrets.token_hex(16))
        connection.execute(new.on_conflict_do_nothing())
        salt = connection.execute(select(salts.c.value).filter_by(purpose=_PURPOSE)).scalar_one()

    def settled(submission: _Unsalted) -> Submission:
        names = []
        for stem, _, digest in (name.rpartition("-") for name in submission.names):
            keyed = hmac.digest(salt.encode(), digest.encode(), "sha256").hex()
            names.append(f"{stem}-{keyed[: len(digest)]}")
        return replace(Submission(**_values(submission)), name=_choose(names, submission.problem))

    return [settled(each) if isinstance(each, _Unsalted) else each for each in submissions]


def _choose(names: Sequence[str], problem: Problem) -> str:
    resumed = (name for name in names if name in problem.same.values())
    unused = (n for n in names[problem.fingerprint.problem :] if n not in problem.other.values())
    return next(resumed, None) or next(unused)


def _values(submission: Submission) -> dict[str, Any]:
    return {field.name: getattr(submission, field.name) for field in fields(Submission)}
