"""The live view of running studies, for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from kinlore.api.progress import PlainLines, Progress, View, opening_line
from kinlore.base.formatting import count, number
from kinlore.cli.summary import describe_score, population_rows
from kinlore.coordinator.reports.status import Status

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 40
_MOST_AGENTS_SHOWN = 8
_WIDTH = 80


@contextmanager
def open_view() -> Iterator[View]:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False)
    if not console.is_terminal or console.is_dumb_terminal:
        yield PlainLines()
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield _LiveView(live)


class _LiveView:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._curves: defaultdict[str, list[float]] = defaultdict(list)

    def begin(self, status: Status, where: str) -> None:
        self._live.console.print(opening_line(status, where), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._live.console.print(f"Warning: {text}", style="yellow", soft_wrap=True)

    def show(self, studies: Sequence[Progress]) -> None:
        panels = [self._panel(study, with_population=len(studies) == 1) for study in studies]
        self._live.update(Group(*panels), refresh=True)

    def _panel(self, study: Progress, *, with_population: bool) -> Panel:
        status, curve = study.status, self._curves[study.status.name]
        curve += [closed.scalars["best/return"] for closed in study.closed if closed.best_agent]
        best, corpus = status.best, status.corpus
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="dim")
        generation = str(status.generation)
        generation += "" if status.problems else f" of {status.generations}"
        facts.add_row("generation", f"{generation}: {study.activity}")
        facts.add_row("steps", f"{count(study.env_steps)} of {count(status.budget)}, {study.pace}")
        bar = ProgressBar(status.budget, study.env_steps, width=_CURVE_WIDTH, complete_style="cyan")
        facts.add_row("", bar)
        score = describe_score(best.mean_return, best.success_rate) if best else "none yet"
        if problems := status.problems:
            curve += [closed.scalars["problems/solved"] for closed in study.closed]
            score = f"{problems.solved:,} of {problems.total:,} solved"
        facts.add_row("problems" if problems else "best agent", Text(score, style="bold"))
        if curve:
            facts.add_row("", Text(sparkline(curve), style="green"))
        best_found = f", best return {number(corpus.best_return)}" if corpus.discoveries else ""
        facts.add_row("corpus", f"{corpus.discoveries:,} discoveries{best_found}")
        parts: list[RenderableType] = [facts]
        if with_population and status.population:
            header, *rows = population_rows(status.population, _MOST_AGENTS_SHOWN)
            population = Table(*header, box=None, pad_edge=False, header_style="dim")
            for row in rows:
                population.add_row(*row)
            parts += ["", population]
        width = min(_WIDTH, self._live.console.width)
        return Panel(Group(*parts), title=Text(status.name), title_align="left", width=width)


def sparkline(values: Sequence[float]) -> str:
    shown = values[:: -(-len(values) // _CURVE_WIDTH)]
    low, span = min(shown), max(shown) - min(shown) or 1.0
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in shown)
