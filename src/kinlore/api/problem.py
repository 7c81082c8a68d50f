"""Find out which stored studies are about the environment as it is now."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kinlore.base.errors import KinloreError, WorkError
from kinlore.config.environment import Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.settings import Settings
from kinlore.coordinator.dispatch import admin
from kinlore.coordinator.dispatch.submission import Problem, record_verdicts
from kinlore.coordinator.store import problems
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery
from kinlore.envs.batch import EnvRecipe
from kinlore.units.runners.probe import Probe
from kinlore.worker.standalone import Prober

_MOST_WITNESSES = 4  # Studies of one version whose episodes are replayed.
_REPLAY_SECONDS, _REPLAY_SECONDS_AFTER_EDIT = 0.5, 10.0


@dataclass(frozen=True, slots=True)
class _Stored:
    """What is needed of a study, so that no transaction is open while the user's code runs."""

    id: int
    name: str
    recipe: EnvRecipe
    fingerprint: Fingerprint | None
    code: dict[str, str]
    has_failed: bool
    has_run: bool
    episodes: Callable[[], list[Discovery]]

    @property
    def problem(self) -> int:
        return self.fingerprint.problem if self.fingerprint else 0


def identify(
    prober: Prober, settings: Settings, source: Source, probe: Probe, path: Path | None
) -> Problem:
    comparison = _Comparison.of(prober, settings, source, probe)
    if path is None or not Workspace.exists(path):
        return Problem(fingerprint=comparison.fingerprint)
    with Workspace(path) as workspace:
        return comparison.among(workspace)


def recheck(workspace: Workspace, among: Sequence[int] | None = None) -> bool:
    """Let studies go on after an edit that changed no behaviour. Return whether any does."""
    with workspace.database.reading() as connection:
        ids = problems.awaiting_check(connection, among)
        waiting = [Study.by_id(workspace, connection, study_id) for study_id in ids]
    return any([_recheck(workspace, study) for study in waiting])  # noqa: C419 (each is checked)


def _recheck(workspace: Workspace, before: Study) -> bool:
    settings, source, error = before.settings, before.source, before.row.error or ""
    try:
        with Prober() as prober:
            probe = prober.probe(settings, source)
            problem = _Comparison.of(prober, settings, source, probe).among(workspace)
    except KinloreError as failure:
        problem, error = None, str(failure)
    with workspace.database.writing() as connection:
        study = Study.by_id(workspace, connection, before.id)
        if problem is None:
            study.update(state="failed", error=error)
            return False
        record_verdicts(workspace, connection, problem, source, probe)
        study = Study.by_id(workspace, connection, before.id)
        if study.id not in problem.same or study.row.state != "failed":
            return False
        if before.fingerprint and before.fingerprint.is_made_like(problem.fingerprint):
            # Nothing was edited, so it would only stop again.
            study.update(error=error.removeprefix(problems.EDITED).strip())
            return False
        admin.restart(study, "running")
        return True


@dataclass(frozen=True, slots=True)
class _Comparison:
    prober: Prober
    settings: Settings
    source: Source
    probe: Probe
    fingerprint: Fingerprint

    @classmethod
    def of(cls, prober: Prober, settings: Settings, source: Source, probe: Probe) -> Self:
        fingerprint = prober.fingerprint(EnvRecipe(settings, source, probe.facts))
        return cls(prober, settings, source, probe, fingerprint)

    def among(self, workspace: Workspace) -> Problem:
        versions: defaultdict[str, list[_Stored]] = defaultdict(list)
        with workspace.database.reading() as connection:
            for study in problems.alike(workspace, connection, self.settings):
                versions[repr(problems.version_of(study))].append(_read(study))
        same, other = list[_Stored](), list[_Stored]()
        for studies in versions.values():
            replays = self._replays(studies)
            for stored in studies:
                (same if self._is_same(stored, replays) else other).append(stored)
        known_numbers = [study.problem for study in same if study.fingerprint]
        unused = max((study.problem + 1 for study in other), default=0)
        number = known_numbers[0] if known_numbers else unused
        upgraded = [study for study in same if study.recipe.facts.twin and self._is_edited(study)]
        return Problem(
            fingerprint=self.fingerprint.model_copy(update={"problem": number}),
            same={study.id: study.name for study in same},
            other={study.id: study.name for study in other},
            twin_matches=self.probe.facts.twin
            and all(self.prober.ask("twin", study.recipe) for study in upgraded[:1]),
        )

    def _is_same(self, study: _Stored, replays: bool | None) -> bool:
        if replays is False or self._looks_different(study):
            return False
        if replays or not self._is_edited(study):
            return True
        # With no episode to go by, an edit is a change, unless it may have mended a crash.
        repeats = study.recipe.replays and study.fingerprint and study.fingerprint.sums
        return study.has_failed or not study.has_run or bool(repeats and self.fingerprint.sums)

    def _looks_different(self, study: _Stored) -> bool:
        before, facts = study.fingerprint, study.recipe.facts
        if not self.probe.facts.has_spaces_of(facts):
            return True
        if before is None:
            return False
        if facts.episode_limit != self.probe.facts.episode_limit:
            return True
        is_telling = study.recipe.replays or self._is_edited(study)
        return is_telling and before.plays_unlike(self.fingerprint)

    def _is_edited(self, study: _Stored) -> bool:
        if study.fingerprint:
            return not study.fingerprint.is_made_like(self.fingerprint)
        code = self.probe.code
        edited = any(code.get(module) != digest for module, digest in study.code.items())
        edited |= study.recipe.settings.arguments != self.settings.arguments
        return edited or study.recipe.facts.version != self.probe.facts.version

    def _replays(self, studies: Sequence[_Stored]) -> bool | None:
        """Whether the episodes of one version's studies replay. None if none was tried."""
        verdict = None
        for study in [each for each in studies if each.recipe.replays][:_MOST_WITNESSES]:
            if self._looks_different(study):
                return False
            edited, before = self._is_edited(study), study.fingerprint
            # Unedited code can still read something new, but another processor only rounds anew.
            elsewhere = before is not None and before.processor != self.fingerprint.processor
            if not edited and (elsewhere or not self.fingerprint.files):
                continue
            if not (episodes := study.episodes()):
                continue
            settings = study.recipe.settings.model_copy(update=self.settings.arguments)
            recipe = EnvRecipe(settings, self.source, study.recipe.facts)
            seconds = _REPLAY_SECONDS_AFTER_EDIT if edited else _REPLAY_SECONDS
            try:
                if not self.prober.replays(recipe, episodes, seconds):
                    return False
            except WorkError:  # If no known file was edited, the study will report the crash.
                if edited and (before is None or before.edited_files(self.source)):
                    return False
            verdict = True
        return verdict


def _read(study: Study) -> _Stored:
    workspace, row = study.workspace, study.row

    def episodes() -> list[Discovery]:
        with workspace.database.reading() as connection:
            return problems.stored_episodes(Study(workspace, connection, row))

    return _Stored(
        id=study.id,
        name=study.name,
        recipe=EnvRecipe(study.settings, study.source, study.facts, replays=row.replays),
        fingerprint=study.fingerprint,
        code=row.code,
        has_failed=row.state == "failed" and not row.outdated and problems.EDITED not in row.error,
        has_run=row.env_steps > 0,
        episodes=episodes,
    )
