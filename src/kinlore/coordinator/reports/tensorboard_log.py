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
        self._write([Event(file_version="brain.Event:2")])

    def add(self, generations: Sequence[GenerationRecord]) -> None:
        events = []
        for generation in generations:
            values = [
                Summary.Value(tag=tag, simple_value=value)
                for tag, value in generation.scalars.items()
            ]
            events.append(
                Event(
                    wall_time=generation.closed_at,
                    step=generation.env_steps,
                    summary=Summary(value=values),
                )
            )
            self.written = generation.number
        self._write(events)

    def _write(self, events: Sequence[Event]) -> None:
        with self._file.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
