"""Importing a library that was installed without bytecode."""

import os
import subprocess
import sys
from pathlib import Path

import tritium_engine

PROGRAM = """from tritium_engine.libraries import import_library
import_library("bare")
import_library("compiled")
import own"""


def test_only_a_library_without_bytecode_is_compiled_into_the_cache(tmp_path: Path) -> None:
    for name in ("bare", "compiled", "own"):
        (tmp_path / f"{name}.py").touch()
    variables = {
        "PYTHONPATH": f"{tmp_path}:{Path(tritium_engine.__file__).parents[1]}",
        "PYTHONPYCACHEPREFIX": "",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TRITIUM_ENGINE_BYTECODE": str(tmp_path / "cache"),
    }

    for arguments in (["-m", "py_compile", str(tmp_path / "compiled.py")], ["-c", PROGRAM]):
        subprocess.run([sys.executable, *arguments], env={**os.environ, **variables}, check=True)

    written = {
        (path.relative_to(tmp_path).parts[0], path.name.split(".")[0]) for path in tmp_path.rglob("*.pyc")
    }
    assert written == {("__pycache__", "compiled"), ("cache", "bare")}
