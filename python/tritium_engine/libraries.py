"""Imports the large libraries, which takes most of a stage's start."""

import gc
import importlib
import importlib.util
import os
import sys
from pathlib import Path


def import_library(name: str) -> None:
    """A library without bytecode, as uv installs them, is compiled once into tritium's cache.

    The engine otherwise writes no bytecode, and would spend seconds compiling PyTorch at every start.
    """
    spec = importlib.util.find_spec(name)
    settings = sys.pycache_prefix, sys.dont_write_bytecode
    if spec and spec.cached and not Path(spec.cached).exists():
        sys.pycache_prefix, sys.dont_write_bytecode = os.environ["TRITIUM_ENGINE_BYTECODE"], False
    # An import makes many objects that last, and the collector would visit them again and again.
    gc.disable()
    try:
        importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        sys.pycache_prefix, sys.dont_write_bytecode = settings
