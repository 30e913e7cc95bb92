import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, and its subprocesses can import the toy environments."""
    monkeypatch.chdir(tmp_path)
    paths = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Traces and guards as usual, but runs the graph itself, which saves the compiler's time."""

    def interpret(graph, tensors):
        return lambda arguments: torch.no_grad()(lambda: graph(*arguments))

    monkeypatch.setattr("zoo.agents.compiler.fast.compile_for_cpu", interpret)
