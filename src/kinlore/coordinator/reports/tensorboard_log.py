"""A study's generations as TensorBoard events. The database is the record; this is a copy."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from kinlore.base.files import write_atomically
from kinlore.coordinator.reports.status import GenerationRecord
from kinlore.coordinator.store.own_files import EVENTS_FILE


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / EVENTS_FILE
        # Written anew on each start, so that a kill leaves neither a gap nor a repeat.
        write_atomically(self._file, b"", sync=False)
        self.written = 0
        self._write(Event(file_version="brain.Event:2"))

    def add(self, generations: Sequence[GenerationRecord]) -> None:
        for generation in generations:
            values = [Summary.Value(tag=t, simple_value=v) for t, v in generation.scalars.items()]
            summary, step = Summary(value=values), generation.env_steps
            self._write(Event(wall_time=generation.closed_at, step=step, summary=summary))
            self.written = generation.number

    def _write(self, event: Event) -> None:
        with self._file.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
