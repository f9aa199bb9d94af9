"""Faults that find the ranks at different places, because one of them lags or has just begun."""

import pytest

from support.autosave import listing, weights_of

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]

# An evaluation has collectives, which would hold the faster rank back.
NO_EVALUATION = {"eval_strategy": "no", "load_best_model_at_end": False}


@pytest.mark.parametrize(
    ("fault", "strategy"),
    [("step:8:1:kill", "steps"), ("epoch:33:1:kill", "no")],
    ids=["a save is due", "the training has ended"],
)
def test_the_checkpoint_stays_in_place_until_a_slow_rank_has_loaded_it(
    trainings, monkeypatch, fault, strategy
):
    settings = NO_EVALUATION | {"save_strategy": strategy}
    wanted = trainings.undisturbed("trainer_job.py", settings=settings)
    monkeypatch.setenv("SLOW_RANK", "1")
    result = trainings.survive("trainer_job.py", fault, settings=settings)
    assert weights_of(result.stdout) == wanted
    assert "rank 1 has resumed its optimizer: True" in result.stdout


@pytest.mark.parametrize("script", ["trainer_job.py", "lightning_job.py", "loop_job.py"])
def test_a_rank_that_dies_after_the_first_step_of_an_attempt_keeps_its_random_states(
    trainings, script
):
    wanted = trainings.undisturbed(script)
    result = trainings.survive(script, "step:1:1:kill step:2:0:kill step:3:1:kill")
    assert "were lost" not in result.stderr
    assert weights_of(result.stdout) == wanted


def test_a_rescue_that_overtakes_the_last_save_leaves_no_checkpoint_behind(trainings, monkeypatch):
    wanted = trainings.undisturbed("loop_job.py")
    monkeypatch.setenv("SLOW_RANK", "0")
    result = trainings.survive("loop_job.py", "end:0:1:kill")
    assert (weights_of(result.stdout), listing()) == (wanted, [])
