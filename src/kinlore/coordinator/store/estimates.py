"""What a study's units were seen to take, and from that what the next will need."""

from statistics import median_low

from pydantic import Field

from kinlore.config.environment import EnvFacts
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.units.kinds import KINDS
from kinlore.units.kinds.base import Needs
from kinlore.units.protocol import Evidence

_MARGIN = 1.15
_MOST_SURPRISE = 8  # Times the estimate: no reported peak counts for more.
_WITNESSES = 9


class KindEstimate(Record):
    """Of one kind of unit."""

    results: int = 0
    steps_per_second: float | None = None  # Of a usual host.
    # Memory and disk, as the latest accounts saw them. The median counts, so one cannot mislead.
    peaks: dict[str, tuple[int, int]] = Field(default_factory=dict)

    def with_result(self, rate: float) -> "KindEstimate":
        usual = self.steps_per_second or rate
        return self.model_copy(
            update={"results": self.results + 1, "steps_per_second": usual**0.8 * rate**0.2}
        )

    def with_peak(self, witness: str, evidence: Evidence) -> "KindEstimate":
        peaks = dict(self.peaks)
        memory, disk = peaks.pop(witness, (0, 0))
        peaks[witness] = max(memory, evidence.peak_resident), max(disk, evidence.peak_disk)
        return self.model_copy(update={"peaks": dict(list(peaks.items())[-_WITNESSES:])})


class Estimates(Record):
    network_bytes: int = 0
    guided_example_steps: float | None = None  # Of late, for scouts that follow the policy.
    kinds: dict[str, KindEstimate] = Field(default_factory=dict)

    def of(self, kind: str) -> KindEstimate:
        return self.kinds.get(kind) or KindEstimate()

    def with_guided_example(self, steps: float) -> "Estimates":
        usual = (self.guided_example_steps or steps) ** 0.8 * steps**0.2
        return self.model_copy(update={"guided_example_steps": usual})

    def having(self, kind: str, measure: KindEstimate) -> "Estimates":
        return self.model_copy(update={"kinds": self.kinds | {kind: measure}})


def needs_of(kind: str, settings: Settings, facts: EnvFacts, estimates: Estimates) -> Needs:
    needs = KINDS[kind].needs(settings, facts, estimates.network_bytes)
    if not (peaks := estimates.of(kind).peaks.values()):
        return needs
    memory, disk = (
        int(min(max(estimate, _MARGIN * median_low(seen)), _MOST_SURPRISE * estimate))
        for estimate, seen in zip((needs.memory, needs.disk), zip(*peaks, strict=True), strict=True)
    )
    return needs.model_copy(update={"memory": memory, "disk": disk})
