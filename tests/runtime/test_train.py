"""Tests the example program `train`."""

import gzip
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.ranks import TRAIN, needs, on

pytestmark = needs(TRAIN)

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def outcome(stdout, ranks):
    """Returns the accuracy and the hash of the weights, which `train` checks on all ranks."""
    assert f"world size {ranks}," in stdout
    accuracy, weights = re.search(
        r"test accuracy: (\d\.\d{4})\nweights: (\w+)\n\Z", stdout
    ).groups()
    return float(accuracy), weights


def idx(shape, values):
    return struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + bytes(values)


def write_dataset(zipped=False):
    """Writes images of 3 × 4 pixels, whose class is their brightest pixel."""
    dice = random.Random(0)
    Path("data").mkdir()
    for part, count in (("train", 601), ("t10k", 77)):
        labels = [dice.randrange(12) for _ in range(count)]
        pixels = [255 if i == label else dice.randrange(60) for label in labels for i in range(12)]
        files = {"images-idx3": idx([count, 3, 4], pixels), "labels-idx1": idx([count], labels)}
        for name, content in files.items():
            path = Path(f"data/{part}-{name}-ubyte" + (".gz" if zipped else ""))
            path.write_bytes(gzip.compress(content) if zipped else content)


def test_two_ranks_learn_the_digits(accel):
    assert outcome(accel(*on(2), TRAIN).stdout, 2)[0] >= 0.95


def test_torchrun_gives_the_same_weights(accel):
    env = {"OMP_NUM_THREADS": "1"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*torchrun, "--local-addr=127.0.0.1", "--no-python", TRAIN, "--epochs=2"]
    stdout = subprocess.check_output(command, env=accel.environment(env), text=True)
    assert outcome(stdout, 2) == outcome(accel(*on(2), TRAIN, "--epochs=2", env=env).stdout, 2)


def test_it_resumes_by_itself(accel):
    expected = outcome(accel(*on(2), TRAIN, "--epochs=4").stdout, 2)
    accel(*on(2), TRAIN, "--epochs=2", "--checkpoint_dir=saved")
    for epochs_left in (2, 0):
        stdout = accel(*on(2), TRAIN, "--epochs=4", "--checkpoint_dir=saved").stdout
        assert f"resumed from saved/checkpoint-00000{4 - epochs_left}" in stdout
        assert stdout.count("epoch ") == epochs_left
        assert outcome(stdout, 2) == expected


@pytest.mark.parametrize("zipped", [False, True])
def test_it_reads_idx_files(accel, zipped):
    write_dataset(zipped)
    assert outcome(accel(*on(3), TRAIN, "--data=data", "--epochs=10").stdout, 3)[0] >= 0.95


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda _: b"", "too short"),
        (lambda good: good[:-1], "promises 77 x 3 x 4 bytes, but 923 follow"),
        (lambda _: b"<html>Not found</html>", "not an IDX file of images"),
        (lambda good: gzip.compress(good)[:-9], "cut short"),
        (lambda good: gzip.compress(good)[:-8] + bytes(8), "damaged"),
        (lambda _: idx([2**32 - 1] * 3, []), "but 0 follow"),
        (lambda _: idx([0, 3, 4], []), "holds no data"),
        (lambda _: idx([1, 3, 4], 12), "has 1 images, but data/t10k-labels-idx1-ubyte has 77"),
        (lambda _: idx([77, 1, 1], 77), "images of 12 pixels, but test images of 1"),
        (None, "has no t10k-images-idx3-ubyte"),
    ],
)
def test_bad_data_is_named(spoil, words):
    write_dataset()
    path = Path("data/t10k-images-idx3-ubyte")
    if spoil:
        path.write_bytes(spoil(path.read_bytes()))
    else:
        path.unlink()
    result = subprocess.run([TRAIN, "--data=data"], capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch(f"train: data.*{words}.*\n", result.stderr)


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="dataset-fashion-mnist is not installed")
@pytest.mark.timeout(900)
def test_two_ranks_learn_fashion_mnist(accel):
    epochs, least = (8, 0.87) if os.environ.get("ACCEL_TEST_FULL") else (1, 0.8)
    stdout = accel(*on(2), TRAIN, "--data", FASHION_MNIST, "--epochs", epochs).stdout
    assert outcome(stdout, 2)[0] >= least
