"""The later stage: it prints the size of the tuned weights."""

from safetensors.numpy import load_file

from tuner.steady import RATE

print(RATE, sum(float(abs(weights).sum()) for _, weights in sorted(load_file("layer.safetensors").items())))
