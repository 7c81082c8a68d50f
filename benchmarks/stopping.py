"""Run a study until a condition holds."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kinlore.api.progress import PlainLines, Progress
from kinlore.api.training import apply, run_studies
from kinlore.config.request import read_request


class _Finished(Exception):
    pass


class _Referee(PlainLines):
    def __init__(self, is_finished: Callable[[Progress], bool], quiet: bool) -> None:
        super().__init__(quiet=quiet)
        self._is_finished = is_finished

    def show(self, studies: Sequence[Progress]) -> None:
        super().show(studies)
        if self._is_finished(studies[0]):
            raise _Finished


def train_until(
    study: str,
    settings: dict[str, Any],
    workspace: Path,
    workers: int | None,
    is_finished: Callable[[Progress], bool],
    quiet: bool = False,
) -> None:
    submissions = apply(read_request(study, settings), None)
    with contextlib.suppress(_Finished):
        run_studies(submissions, workspace, workers, _Referee(is_finished, quiet))
