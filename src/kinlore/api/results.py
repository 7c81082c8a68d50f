"""The studies that `results` and `evaluate` are asked for, grouped over seeds."""

from collections.abc import Sequence
from pathlib import Path

from kinlore.api.agent_file import from_workspace, open_study
from kinlore.api.evaluation import Document, Evaluator
from kinlore.base.errors import InputError, brief, suggestion
from kinlore.coordinator.reports import curves, labels
from kinlore.coordinator.reports.comparison import Group, compare, ranked, without_seed
from kinlore.coordinator.reports.curves import Axes, Estimate
from kinlore.coordinator.store.problems import caveat
from kinlore.coordinator.store.study import Study, study_names
from kinlore.coordinator.store.workspace import Workspace


def read_results(
    path: Path, names: Sequence[str], axes: Axes = curves.USUAL, *, for_file: bool = False
) -> list[Group]:
    """Each name is a study's, or a group's name or label. Without names, take every study."""
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        known = study_names(connection)
        if not (names or known):
            raise InputError(f"{path} has no study yet. Start one with 'kinlore train'.")

        def opened(chosen: Sequence[str]) -> list[Study]:
            return [Study.by_name(workspace, connection, name) for name in dict.fromkeys(chosen)]

        def meant_by(name: str) -> list[str]:
            if named := [each for each in known if name in (each, without_seed(each))]:
                return named
            groups = compare(opened(known), Axes(most_points=1))
            members = [s.name for g in groups if name in (g.label, g.name) for s in g.studies]
            return members or [name]

        chosen = [each for name in names for each in meant_by(name)] or known
        groups = compare(opened(chosen), axes, labels.shareable if for_file else labels.in_full)
    metrics = list(dict.fromkeys(metric for group in groups for metric in group.metrics))
    if axes.metric not in ("return", *metrics):
        advice = suggestion(axes.metric, metrics) or f" They have: {', '.join(metrics) or 'none'}."
        raise InputError(f"These studies have no metric {brief(axes.metric)}.{advice}")
    return groups


def evaluate_named(
    path: Path, name: str | None, agent: str | None, evaluator: Evaluator
) -> Document:
    """The name is a study's, or else a group's."""
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        is_study = name in study_names(connection)
    if name is None or is_study:
        saved = from_workspace(path, name, agent)
        with open_study(path, saved.header.study) as study:
            older = caveat(study)
        return evaluator.summary(evaluator.play([saved])) | {"older_environment": older}
    group, *others = groups = read_results(path, [name])
    if others:
        raise InputError(
            f"{brief(name)} names studies that differ in more than their seed: "
            f"{'; '.join(group.label for group in groups)}. To score each group, use "
            f"'kinlore results --episodes {evaluator.episodes}'."
        )
    if agent:
        raise InputError(f"--agent needs one study, such as {group.studies[0].name}.")
    return evaluate_groups(path, [group], evaluator)[0][1]


def evaluate_groups(
    path: Path, groups: Sequence[Group], evaluator: Evaluator
) -> list[tuple[Group, Document]]:
    """Return each group that has agents, ranked by its new scores, with its evaluation."""
    rescored, documents, problems = [], [], []
    for group in groups:
        if not (counted := [study.name for study in group.counted if study.agent]):
            continue
        played = evaluator.play([from_workspace(path, name) for name in counted])
        found = evaluator.summary(played)
        left_out = [study.name for study in group.studies if study.name not in counted]
        told = {"group": group.name, "label": group.label, "seeds": len(counted)}
        told |= {"unfinished": left_out, "older_environment": group.older_environment}
        documents.append(told | found)
        problems.append((played[0].problem, group.objective, group.minimize))
        # One seed's episodes say nothing of how another seed would do against a rival.
        scores = {
            name: Estimate(mean=mean, interval=found["intervals"][name] if played[1:] else None)
            for name, mean in found["scores"].items()
        }
        changed = {"scores": scores, "problem": problems.index(problems[-1])}
        rescored.append(group.model_copy(update=changed))
    if not rescored:
        raise InputError("There is nothing to evaluate: none of these studies has an agent yet.")
    return list(zip(ranked(rescored), documents, strict=True))
