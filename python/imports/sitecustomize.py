"""Leads this Python's imports to the run's sources, and then runs the user's own sitecustomize.

tritium puts this folder first on PYTHONPATH, so any Python that a stage starts runs it, even Python 2.
"""

import os
import sys

if sys.version_info >= (3, 4):  # noqa: UP036
    import _tritium_imports

    _tritium_imports.install()

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
this_module = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # noqa: F401
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # The import that is under way expects to find a module of this name.
    sys.modules.setdefault("sitecustomize", this_module)
