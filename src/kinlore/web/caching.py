"""Keep what is costly to read, so that visitors cannot take the server's time."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
SMALL = 200  # Rows. So few cost about as much as any page, and are read afresh each time.


class Cached(Generic[_Value]):
    def __init__(self, seconds: float, read: Callable[[], tuple[_Value, int]]) -> None:
        """`read` also says from how many rows it made the value."""
        self._seconds, self._read = seconds, read
        self._lock, self._until = threading.Lock(), 0.0

    def get(self) -> _Value:
        with self._lock:
            if time.monotonic() >= self._until:
                self._value, rows = self._read()
                self._until = time.monotonic() + self._seconds * (rows > SMALL)
            return self._value
