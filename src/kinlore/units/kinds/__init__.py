"""The kinds of unit: each one's task, result and rules. Nothing here needs PyTorch."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from kinlore.units.kinds import audit, confirm, edit, evaluate, fit, learn, merge, scout, verify
from kinlore.units.kinds.base import Manifest, Task

KINDS: dict[str, type[Task]] = {
    "learn": learn.LearnTask,
    "scout": scout.ScoutTask,
    "verify": verify.VerifyTask,
    "evaluate": evaluate.EvaluateTask,
    "merge": merge.MergeTask,
    "fit": fit.FitTask,
    "edit": edit.EditTask,
    "confirm": confirm.ConfirmTask,
    "audit": audit.AuditTask,
}


def read_task(given: Any) -> Task:
    return given if isinstance(given, Task) else _kind_of(given).model_validate(given)


def read_result(given: Any) -> Manifest:
    return given if isinstance(given, Manifest) else _kind_of(given).result.model_validate(given)


def _kind_of(document: Any) -> type[Task]:
    if not (isinstance(document, dict) and str(document.get("kind")) in KINDS):
        raise ValueError(f"its kind must be one of {', '.join(KINDS)}")
    return KINDS[document["kind"]]


AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(read_task)]
AnyResult = Annotated[SerializeAsAny[Manifest], BeforeValidator(read_result)]
