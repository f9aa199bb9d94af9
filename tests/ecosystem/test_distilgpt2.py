"""The runtime's second example on the published distilgpt2, beside transformers."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from runtime.ranks import FINETUNE, kill_a_rank_after, losses, needs, on
from support.jobs import ROOT

pytestmark = [pytest.mark.ecosystem, pytest.mark.timeout(900), *needs(FINETUNE)]

UPDATES, BATCH, LENGTH = 10, 2, 32


def test_two_sharded_ranks_survive_a_kill_and_match_transformers(accel):
    python = os.environ["ACCEL_TEST_ECOSYSTEM_PYTHON"]
    prepare = [
        python,
        ROOT / "apps/finetune/prepare.py",
        ROOT / "docs/reference/cpp-runtime.md",
        "job",
    ]
    subprocess.run(prepare, check=True)

    sizes = [f"--updates={UPDATES}", f"--batch_size={BATCH}", f"--length={LENGTH}"]
    program = [FINETUNE, "job", *sizes, "--save_every=3", "--dropout=0", "--in_order"]
    stdout = kill_a_rank_after(accel.start(*on(2), "--max_restarts=1", *program), "update 7:")
    assert stdout.count("world size 2, starting after update") == 2
    assert stdout.count("starting after update 0\n") == 1

    reference = Path(__file__).parent / "jobs/gpt2_reference.py"
    arguments = map(str, (UPDATES, 2 * BATCH, LENGTH))
    theirs = json.loads(subprocess.check_output([python, reference, *arguments]))
    ours = list(losses(stdout).values())
    assert ours == pytest.approx(theirs["losses"], abs=1e-4)
    trained, exported = theirs["after"]
    assert exported == pytest.approx(trained, abs=1e-4)
    assert exported < theirs["before"] - 0.1
    print("largest gap:", max(abs(a - b) for a, b in zip(ours, theirs["losses"], strict=True)))
