"""Time contenders in turn, each in a process of its own, all on one core."""

import multiprocessing
import os
import pkgutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import psutil

from kinlore.base.platform.child import ENVIRONMENT

ONE_THREAD = {name: value for name, value in ENVIRONMENT.items() if name.endswith("_THREADS")}


class Contender(NamedTuple):
    """It is named, so that no process imports the other side's packages."""

    maker: str  # module:name, of what gives an object whose `work()` returns the steps it took.
    arguments: tuple[Any, ...] = ()

    @property
    def is_ours(self) -> bool:
        return self.maker.startswith("ours:")

    def build(self) -> Any:
        return pkgutil.resolve_name(self.maker)(*self.arguments)


class Remote:
    """A contender's process."""

    def __init__(self, pipe: Connection, pid: int) -> None:
        self._pipe, self.process = pipe, psutil.Process(pid)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Have it call `function(contender, *arguments)`."""
        self._pipe.send((function, arguments))

    def answer(self) -> Any:
        return self._pipe.recv()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.ask(function, *arguments)
        return self.answer()


@contextmanager
def started(contender: Contender, core: int = 0) -> Iterator[Remote]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(contender, core, theirs))
    # Ours gets a slot's environment variables, and a peer runs as it comes.
    with mock.patch.dict(os.environ, ENVIRONMENT if contender.is_ours else ONE_THREAD):
        process.start()
    theirs.close()
    try:
        yield Remote(ours, process.pid)
    finally:
        ours.close()
        process.join()


def duel(contenders: Sequence[Contender], rounds: int, seconds: float) -> list[list[float]]:
    """Return each contender's steps/s in each round, after a round of warming up."""
    with ExitStack() as stack:
        remotes = [stack.enter_context(started(contender)) for contender in contenders]
        table = [[each.call(rate, seconds) for each in remotes] for _ in range(rounds + 1)]
    return [list(rates) for rates in zip(*table[1:], strict=True)]


def rate(contender: Any, seconds: float) -> float:
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or not steps:
        steps += contender.work()
    return steps / elapsed


def spread(values: Sequence[float], style: str = ",.0f") -> str:
    """Show the median, then the least and the most."""
    if len(values) == 1:
        return f"{values[0]:{style}}"
    return f"{statistics.median(values):{style}} [{min(values):{style}}, {max(values):{style}}]"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Neighbours in time are compared, since a shared machine's speed drifts."""
    return [own / other for own, other in zip(ours, theirs, strict=True)]


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _serve(contender: Contender, core: int, pipe: Connection) -> None:
    own = psutil.Process()
    if hasattr(own, "cpu_affinity"):
        cores = own.cpu_affinity()
        own.cpu_affinity([cores[core % len(cores)]])
    built = contender.build()
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        pipe.send(function(built, *arguments))
