import io
import math

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from kinlore.coordinator.reports.status import GenerationRecord
from kinlore.coordinator.reports.tensorboard_log import TensorBoardLog


def test_the_file_has_the_bytes_that_tensorboard_would_write(tmp_path):
    scalars = {"best/return": -1.5, "learn/größe" * 20: 0.0, "huge": 1e300, "loss": math.inf}
    closed = GenerationRecord(
        number=1, env_steps=2**40 + 5, seconds=1, closed_at=1e9, best_agent=None, scalars=scalars
    )
    TensorBoardLog(tmp_path).add([closed])

    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    event = Event(wall_time=1e9, step=closed.env_steps, summary=Summary(value=values))
    writer = RecordWriter(expected := io.BytesIO())
    for each in (Event(file_version="brain.Event:2"), event):
        writer.write(each.SerializeToString())
    (file,) = tmp_path.glob("events*")
    assert file.read_bytes() == expected.getvalue()
