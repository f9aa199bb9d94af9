import pytest

from support.autosave import Trainings


@pytest.fixture
def trainings(accel):
    return Trainings(accel)
