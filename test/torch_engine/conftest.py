"""Tests run on the CPU, with Triton's interpreter for the fused kernels, or with --gpu on a GPU."""

import os
from pathlib import Path

import pytest
import torch
from models import Folder

from tritium_engine.engine import Engine


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--gpu", action="store_true", help="run on the first GPU, with the tests that need one")


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("--gpu"):
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    return True if collection_path.name == "gpu_test.py" and not config.getoption("--gpu") else None


@pytest.fixture(scope="session")
def torch_device(pytestconfig: pytest.Config) -> torch.device:
    return torch.device("cuda:0" if pytestconfig.getoption("--gpu") else "cpu")


@pytest.fixture(scope="session")
def engine(torch_device: torch.device) -> Engine:
    return Engine(torch_device)


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Adds bf16 and `fast` only on a GPU: the interpreter has no bf16, and the CPU runs `fast` as `exact`."""
    count = 2 if metafunc.config.getoption("--gpu") else 1
    if "dtype" in metafunc.fixturenames:
        metafunc.parametrize("dtype", [torch.float32, torch.bfloat16][:count], ids=str)
    if "compute" in metafunc.fixturenames:
        metafunc.parametrize("compute", ["exact", "fast"][:count])
