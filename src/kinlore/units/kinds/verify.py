"""The `verify` unit replays claimed discoveries, or scouts' frontiers."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from kinlore.corpus.random_baseline import Baseline
from kinlore.units.kinds.base import DISCOVERIES_FILE, FRONTIER_FILE, Hash, Manifest, Task

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


class VerifyResult(Manifest):
    kind: Literal["verify"] = "verify"
    objections: tuple[str | None, ...] = ()  # For each claim, why it was rejected.
    left_off: tuple[int, bool] | None = None  # As a scout's.
    record_holder: str | None = None  # Who found the frontier's new best path.


class VerifyTask(Task):
    result, label = VerifyResult, "verifying"

    kind: Literal["verify"] = "verify"
    claims: Hash | None = None  # Discoveries.
    tighten: Literal["no", "quickly", "thoroughly"] = "no"
    # Or scouts' reports, by name, and the frontier that they went on from.
    reports: dict[str, Hash] = Field(default_factory=dict)
    frontier: Hash | None = None
    baseline: Baseline = Baseline()

    def inputs(self) -> list[str]:
        return [blob for blob in (self.claims, self.frontier, *self.reports.values()) if blob]

    def is_complete(self, conf: "UnitConf", result: VerifyResult) -> bool:
        files = result.files
        return DISCOVERIES_FILE in files and bool(self.reports) == (FRONTIER_FILE in files)
