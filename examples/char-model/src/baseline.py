"""Counts pairs of characters, and writes them as the weights of a model to beat."""

import json
import math
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

from model import ALPHABET, read_text

if __name__ == "__main__":
    text, output = map(Path, sys.argv[1:])
    pairs = Counter(pairwise(read_text(text)))
    weights = {last: [math.log(pairs[last, following] + 1) for following in ALPHABET] for last in ALPHABET}
    output.write_text(json.dumps(weights))
