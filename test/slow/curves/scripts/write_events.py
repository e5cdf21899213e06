"""Writes event files with TensorBoard's own writer: `write_events.py FOLDER FIRST LAST [purge]`."""

import sys
import time

import numpy
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.metadata import create_summary_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

folder, first, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
writer = EventFileWriter(folder)


def add(step: int, summary: Summary) -> None:
    writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


def tensor(tag: str, value: object) -> Summary:
    metadata = create_summary_metadata(display_name="", description="")
    return Summary(value=[Summary.Value(tag=tag, tensor=make_tensor_proto(value), metadata=metadata)])


if "purge" in sys.argv:
    writer.add_event(
        Event(wall_time=time.time(), step=first, session_log=SessionLog(status=SessionLog.START))
    )
add(0, hparams_pb({"lr": first / 1000, "optimizer": "adam", "amp": True, "api_key": "Zq81hTk29xLm04Pw7Rv3"}))
add(0, text_pb("notes", "no number"))
for step in range(first, last + 1):
    loss = float("nan") if step == 3 else first + 1 / step
    add(step, Summary(value=[Summary.Value(tag="loss", simple_value=loss)]))
    add(step, tensor("kinds/float", numpy.float32(step / 7)))
    add(step, tensor("kinds/double", numpy.float64(step / 7)))
    add(step, tensor("kinds/half", numpy.float16(-step / 7)))
    add(step, tensor("kinds/long", numpy.int64(-step)))
writer.close()
