"""Tests runs that are stopped, killed or resized, and then resumed."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import time
import zlib
from pathlib import Path

import psutil
import pytest

from runtime.ranks import WORKER, needs, on, read_pids

pytestmark = needs(WORKER)

RUN = [WORKER, "resumable"]
KILLS = int(os.environ.get("ACCEL_TEST_KILLS", 4))


def settings(**values):
    return {name: str(int(value)) for name, value in values.items()}


def take_weights():
    """Returns a run's final weights, and removes its checkpoints so the next run starts anew."""
    shutil.rmtree("checkpoints", ignore_errors=True)
    path = Path("trained.safetensors")
    weights = path.read_bytes()
    path.unlink()
    return weights


def saved():
    return sorted(path.name for path in Path("checkpoints").glob("*"))


# An epoch has 9 steps with 3 ranks, and 13 steps with 2 ranks. Each update takes 2 steps.
@pytest.mark.parametrize(
    ("ranks", "flags", "shm", "stop_at", "resumed"),
    [
        (3, [], True, 11, "epoch 1 at step 13"),
        (3, [], False, 12, "epoch 1 at step 13"),
        (2, [], True, 12, "epoch 0 at step 13"),
        (2, ["--mixed_precision", "fp16"], True, 20, "epoch 1 at step 21"),
        (1, [], True, 30, "epoch 1 at step 32"),
    ],
)
def test_one_ranks_sigterm_saves_and_the_resume_is_bit_identical(
    accel, ranks, flags, shm, stop_at, resumed
):
    command = [*on(ranks), *flags, *RUN]
    env = settings(ACCEL_SHM=shm)
    accel(*command, env=env)
    expected = take_weights()

    stopped = accel(*command, env=env | settings(SIGNAL_AT=stop_at), code=143)
    assert "saved checkpoints/checkpoint-000001 before stopping" in stopped.stderr
    result = accel(*command, env=env)
    assert f"resumed in {resumed}\n" in result.stdout
    assert result.stdout.count("pid ") == ranks
    assert "visits: 3 to 3" in result.stdout
    assert take_weights() == expected


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_signals_to_the_launcher_save_and_then_stop(accel, stop):
    job = accel.start(*on(2), *RUN, env=settings(EPOCHS=10**9))
    read_pids(job, 2)
    job.send_signal(signal.SIGUSR1)
    assert any("saved checkpoints/checkpoint-000001" in line for line in job.stderr)
    job.send_signal(stop)
    job.communicate()
    assert job.returncode == 128 + stop
    assert saved() == ["checkpoint-000001", "checkpoint-000002"]


def test_nothing_is_saved_after_a_peers_failure(accel):
    accel(*on(3), *RUN, env=settings(FAIL_AT=4), code=1)
    assert saved() == []


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1)])
def test_another_world_size_repeats_and_skips_no_sample(accel, before, after):
    accel(*on(before), *RUN, env=settings(SIGNAL_AT=15), code=143)
    result = accel(*on(after), *RUN)
    assert f"the world size has changed from {before} to {after}" in result.stderr
    assert "visits: 3 to 3" in result.stdout


@pytest.mark.parametrize(("ranks", "shard"), [(3, True), (2, False), (1, True)])
def test_a_sharded_optimizer_is_saved_whole_for_any_world(accel, ranks, shard):
    from safetensors.numpy import load_file

    def optimizer(number):
        state = load_file(f"checkpoints/checkpoint-00000{number}/model.training.safetensors")
        return {key: value.tolist() for key, value in state.items() if key.startswith("optim")}

    accel(*on(2), *RUN, env=settings(SIGNAL_AT=15), code=143)
    whole = optimizer(1)
    assert whole["optimizer/state/0.weight/step"] == 9
    assert len(whole["optimizer/state/0.weight/exp_avg"]) == 16
    assert whole["optimizer/groups/0/lr"] == pytest.approx(0.01 * 0.99)
    shutil.rmtree("checkpoints")

    accel(*on(2), *RUN, env=settings(SIGNAL_AT=15, SHARD=True), code=143)
    again = accel(*on(ranks), *RUN, env=settings(SAVE_AGAIN=True, SHARD=shard))
    assert again.stdout.count("pid ") == ranks
    assert optimizer(1) == optimizer(2) == whole


@pytest.mark.parametrize(("before", "per_rank"), [(2, True), (1, True), (2, False), (1, False)])
def test_a_new_rank_has_its_own_random_numbers_unless_all_share_them(accel, before, per_rank):
    env = settings(PER_RANK=per_rank)
    old = accel(*on(before), WORKER, "draws", env=env).stdout.split()
    new = accel(*on(4), WORKER, "draws", env=env).stdout.split()
    assert len(new) == 4
    assert set(old) <= set(new)
    assert len(set(new)) == (4 if per_rank else 1)


def test_a_newer_format_is_refused(accel):
    accel(*on(1), WORKER, "draws")
    path = Path("checkpoints/checkpoint-000001/manifest.json")
    manifest = json.loads(path.read_text()) | {"format": 3}
    del manifest["crc32"]
    manifest["crc32"] = zlib.crc32(json.dumps(manifest, separators=(",", ":")).encode())
    path.write_text(json.dumps(manifest))
    assert "format 3, which needs a newer accel" in accel(*on(1), WORKER, "draws", code=1).stderr


def test_a_damaged_checkpoint_is_named(accel):
    accel(*on(2), *RUN, env=settings(SAVE_EVERY=10))
    expected = Path("trained.safetensors").read_bytes()
    weights = Path("checkpoints/checkpoint-000002/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    result = accel(*on(2), *RUN)
    assert "checkpoint-000002 is damaged: model.safetensors has the wrong checksum" in result.stderr
    assert take_weights() == expected


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(0, KILLS, 20))
@pytest.mark.parametrize("lean", [False, True], ids=["plain", "sharded-background"])
def test_random_kills_change_nothing(accel, seed, lean):
    """ACCEL_TEST_KILLS=100 makes this the full soak. Most of the run's time goes into saves."""
    wanted = min(20, KILLS - seed)
    env = settings(EPOCHS=3, SAVE_EVERY=1, SHARD=lean, BACKGROUND=lean)
    job = accel.start(*on(2), *RUN, env=env)
    read_pids(job, 2)
    began = time.monotonic()
    job.communicate()
    duration = time.monotonic() - began
    expected = take_weights()

    dice = random.Random(seed)
    kills = in_saves = 0
    while kills < wanted:
        job = accel.start(*on(2), "--max_restarts", 2, *RUN, env=env)
        for _ in range(2):
            with contextlib.suppress(psutil.NoSuchProcess):
                victim = psutil.Process(dice.choice(read_pids(job, 2)))
                time.sleep(dice.uniform(0, duration / 2))
                victim.kill()
            if not any("restart" in line for line in job.stderr):
                break
            kills += 1
            in_saves += any(name.endswith(".partial") for name in saved())
        stderr = job.communicate()[1]
        assert job.returncode == 0, stderr
        assert all(re.fullmatch(r"checkpoint-\d+(\.partial)?", name) for name in saved())
        assert take_weights() == expected
    print(f"{kills} kills, {in_saves} of them in the middle of a save")
