"""Compares the runtime with Python's DistributedDataParallel and safetensors."""

import sys
from pathlib import Path

import pytest

from runtime.ranks import WORKER, needs, on

pytestmark = needs(WORKER)


def test_the_loss_curve_and_the_weights_match(accel):
    from safetensors.numpy import load_file

    reference = Path(__file__).with_name("ddp_reference.py")
    python = accel("launch", "--cpu", "--num_processes", 2, "--python", sys.executable, reference)
    expected = [float(line) for line in python.stdout.split()]
    assert len(expected) == 50
    assert sum(expected[-10:]) < sum(expected[:10]) / 2

    losses = [float(line) for line in accel(*on(2), WORKER, "loss_curve").stdout.split()]
    assert losses == pytest.approx(expected, abs=1e-4)
    ours, theirs = load_file("trained.safetensors"), load_file("reference.safetensors")
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert ours[name].dtype == tensor.dtype
        assert ours[name] == pytest.approx(tensor, abs=1e-4)
