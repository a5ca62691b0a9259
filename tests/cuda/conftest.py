import pytest
import torch


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["default", "deterministic"])
def either_backward(request):
    if request.param == "deterministic":
        request.getfixturevalue("deterministic")
