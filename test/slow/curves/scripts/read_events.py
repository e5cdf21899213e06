"""Prints the scalars that TensorBoard's reader finds in each folder, as {folder: {tag: [[step, value]]}}."""

import json
import math
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

found: dict[str, dict[str, list[tuple[int, float | str]]]] = {}
for folder in sys.argv[1:]:
    reader = EventAccumulator(folder, tensor_size_guidance={"scalars": 0})
    reader.Reload()
    found[folder] = {}
    for tag in reader.PluginTagToContent("scalars"):
        points = [(event.step, float(make_ndarray(event.tensor_proto))) for event in reader.Tensors(tag)]
        found[folder][tag] = [(step, "NaN" if math.isnan(value) else value) for step, value in points]
print(json.dumps(found))
