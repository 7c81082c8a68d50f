"""Credit: a total, and BOINC's recent average, which fades by half each week."""

import math
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection, select

from kinlore.coordinator.store.schema import hosts

DAY = 24 * 3600
_HALF_LIFE_DAYS = 7


@dataclass(frozen=True, slots=True)
class Credit:
    total: float = 0.0
    recent: float = 0.0  # For a day, as of `at`.
    at: float = 0.0

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(row.credit, row.recent_credit, row.credited_at)

    @classmethod
    def earned(cls, amount: float, now: float) -> Self:
        return cls(amount, amount * math.log(2) / _HALF_LIFE_DAYS, now)

    def as_of(self, now: float) -> "Credit":
        now = max(now, self.at)
        fading = 0.5 ** ((now - self.at) / (_HALF_LIFE_DAYS * DAY))
        return Credit(self.total, self.recent * fading, now)

    def __add__(self, other: "Credit") -> "Credit":
        first, second = self.as_of(other.at), other.as_of(self.at)
        return Credit(first.total + second.total, first.recent + second.recent, first.at)

    def since(self, earlier: "Credit") -> "Credit":
        """It is never below zero, although credit for a false result is taken back."""
        gain = self + Credit(-earlier.total, -earlier.recent, earlier.at)
        return Credit(max(gain.total, 0), max(gain.recent, 0), gain.at)


def credit_of(connection: Connection, **which: int) -> Credit:
    """Add up the hosts that `which` picks."""
    query = select(hosts.c.credit, hosts.c.recent_credit, hosts.c.credited_at).filter_by(**which)
    return sum(map(Credit.of, connection.execute(query)), Credit())
