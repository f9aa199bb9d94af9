import pytest

from support.elastic import loopback_machines


@pytest.fixture
def machine(accel):
    return loopback_machines(accel)
