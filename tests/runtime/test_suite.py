"""Runs the Catch2 suite of this folder on every rank of real jobs."""

import re

import pytest

from runtime.ranks import ON_GPU, SUITE, needs, on

pytestmark = needs(SUITE)


@pytest.mark.parametrize(
    ("ranks", "how"), [(1, "shm"), (2, "shm"), (3, "shm"), (4, "shm"), (3, "tcp"), (2, "debug")]
)
def test_suite(accel, ranks, how):
    env = {"EXPECTED_WORLD_SIZE": str(ranks), "ACCEL_SHM": "0" if how == "tcp" else "1"}
    flags = ["--debug"] if how == "debug" else []
    if ON_GPU:
        # One process on one GPU gets no RANK, and so no NCCL, unless a torchrun flag is given.
        flags += ["--nproc_per_node", "1"] if ranks == 1 else []
    result = accel(*on(ranks), *flags, SUITE, "--order", "decl", env=env)
    assert result.stdout.count("All tests passed") == ranks

    backend = re.search(r"backend: (\S+)", result.stdout)[1]
    if ON_GPU:
        assert backend == "nccl" or "share a GPU" in result.stderr
    else:
        assert backend == ("none" if ranks == 1 else "gloo" if how == "tcp" else "gloo+shm")
