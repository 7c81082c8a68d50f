"""Whether a host can run a study's units, and if not, why."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row

from kinlore.base.sizes import size
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.units.allowlist import why_incomplete, why_not_allowed
from kinlore.units.kinds import KINDS
from kinlore.units.kinds.base import Needs
from kinlore.units.protocol import Profile

_PACKAGES = ("gymnasium", "minigrid", "ale-py", "ViennaRNA")


def why_ineligible(
    view: StudyView, kind: str, profile: Profile, slot: int, *, trusted: bool,
    shared: bool = True, held: Sequence[Row[Any]] = (), needs: Needs | None = None,
) -> str | None:  # fmt: skip
    """`held` are the host's running attempts, which have their share of it."""
    if trusted and not shared and view.row.served:
        return None  # No other host may run it.
    if not trusted and (problem := _why_it_cannot_run(view, kind, profile, slot)):
        return problem
    if profile.studies is not None and view.row.name not in profile.studies:
        return "the host's owner has not chosen it"
    needs = needs or view.needs(kind)
    if profile.gpu_slots and profile.gpu_of(slot) and not needs.gpu_memory:
        return f"its {kind} units would not use a GPU"
    for name, needed, lent in (
        ("memory", needs.memory, profile.memory),
        ("disk", needs.disk, profile.disk),
    ):
        taken = sum(getattr(attempt, name) for attempt in held)
        if lent is not None and needed > lent - taken:
            others = f", of which its other units have {size(taken)}" if taken else ""
            return (
                f"its {kind} units need {size(needed)} of {name}, and the host has "
                f"{size(lent)} for units{others}"
            )
    if not needs.gpu_memory or not profile.states_its_means:
        return None
    if (gpu := profile.gpu_of(slot)) is None:
        return f"its {kind} units need a GPU, and the host lends none"
    share = gpu.memory // -(-(profile.gpu_slots or profile.slots) // len(profile.gpus))
    if needs.gpu_memory > share or needs.compute_capability > gpu.capability:
        return (
            f"its {kind} units need {size(needs.gpu_memory)} on a GPU of compute capability "
            f"{needs.compute_capability}, and a slot has {size(share)} on one of {gpu.capability}"
        )
    return None


def _why_it_cannot_run(view: StudyView, kind: str, profile: Profile, slot: int) -> str | None:
    package = view.facts.version.partition(" ")[0]
    # A slot with a GPU has PyTorch, even if the host's other app does not.
    uses_torch = KINDS[kind].uses_torch(view.settings, view.facts) and not profile.gpu_of(slot)
    wanted = [package] * (package in _PACKAGES) + ["torch"] * uses_torch
    for name in wanted:
        if name not in profile.packages:
            return f"its {kind} units need the package {name}, which the host lacks"
    shared = view.shared
    refusal = why_not_allowed(shared.settings, shared.source, profile.allowed_modules)
    return refusal or why_incomplete(shared.left_out, profile.arguments)
