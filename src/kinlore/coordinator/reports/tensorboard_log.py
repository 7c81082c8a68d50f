"""A study's generations as TensorBoard events. The database is the record; this is a copy."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from kinlore.coordinator.reports.status import GenerationRecord
from kinlore.coordinator.store.own_files import EVENTS_FILE


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / EVENTS_FILE
        self.written = 0
        self._is_begun = False
        self.add([])

    def add(self, generations: Sequence[GenerationRecord]) -> None:
        """If another program has locked the file, as on Windows, `written` stays behind."""
        # Written anew on each start, so that a kill leaves neither a gap nor a repeat. In place,
        # since Windows cannot replace a file that TensorBoard has open.
        mode = "ab" if self._is_begun else "wb"
        with contextlib.suppress(PermissionError), self._file.open(mode) as file:
            writer = RecordWriter(file)
            if not self._is_begun:
                writer.write(Event(file_version="brain.Event:2").SerializeToString())
                self._is_begun = True
            for generation in generations:
                writer.write(_event(generation).SerializeToString())
                self.written = generation.number


def _event(generation: GenerationRecord) -> Event:
    values = [Summary.Value(tag=t, simple_value=v) for t, v in generation.scalars.items()]
    summary = Summary(value=values)
    return Event(wall_time=generation.closed_at, step=generation.env_steps, summary=summary)
