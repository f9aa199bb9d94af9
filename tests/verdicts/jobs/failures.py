"""Bugs that end a rank."""

import atexit
import builtins
import contextlib
import ctypes
import json
import logging
import mmap
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from datetime import timedelta
from pathlib import Path

import loops
import torch
import torch.distributed as dist
from job import FOREVER, HANG_TIMEOUT, at, wait_until_output_is_read
from torch import nn

# Exceptions.


@at("step")
def missing_key(job):
    return {"input_ids": 1}["attention_mask"]


@at("step")
def wrong_shape(job):
    job.model(job.ones(8, 17))


@at("step")
def token_out_of_range(job):
    job.model(torch.tensor([[1, 2, 50_000]]))


@at("step", everywhere=True)
def same_error_everywhere(job):
    return 1 / (job.step - job.step)


@at("step")
def chained(job):
    try:
        json.loads("{truncated")
    except ValueError as error:
        raise LookupError("the index of shard 7 is unusable") from error


@at("step")
def exception_group(job):
    errors = [TimeoutError("mirror one is slow"), PermissionError("mirror two refuses")]
    raise builtins.ExceptionGroup("every download failed", errors)


@at("step")
def long_message(job):
    narrow, wide = (nn.Sequential(*(nn.Linear(n, n) for _ in range(24))) for n in (4, 8))
    narrow.load_state_dict(wide.state_dict())


@at("step")
def huge_message(job):
    raise ValueError(f"cannot collate this batch: {list(range(20_000))}")


@at("step")
def endless_recursion(job):
    def flatten(config):
        return flatten(config)

    flatten({})


@at("step")
def allocation_fails(job):
    torch.empty(1 << 50)


@at("end")
def disk_full(job):
    Path("/dev/full").write_bytes(b"weights")


@at("step")
def own_connection_reset(job):
    raise ConnectionResetError(104, "Connection reset by peer", "the metrics server")


@at("step")
def asks_for_input(job):
    input("Overwrite the checkpoint? ")


@at("step")
def forgotten_breakpoint(job):
    breakpoint()
    time.sleep(1)


@at("sample")
def loader_worker_raises(job):
    Path("images/0003.png").read_bytes()


@at("step")
def unused_parameters(job):
    job.model.module[0].register_forward_hook(lambda module, inputs, output: output.detach())


# Errors that are hard to find in the output.


def log_a_handled_error():
    try:
        int("corrupt")
    except ValueError:
        logging.exception("skipping a bad sample")
    for step in range(500):
        # Real steps take time, in which even a launcher on a busy machine reads what came before.
        if step < 2:
            wait_until_output_is_read()
        print("step", step)


@at("step")
def nan_after_handled_error(job):
    log_a_handled_error()
    print("loss is NaN, giving up")
    sys.exit(1)


@at("step")
def killed_after_handled_error(job):
    log_a_handled_error()
    signal.raise_signal(signal.SIGKILL)


@at("step")
def tracker_prints_last(job):
    summary = "".join(f"tracker: synced file {number}\n" for number in range(60))
    atexit.register(sys.stderr.write, summary)
    raise FloatingPointError("the gradient norm is infinite")


@at("step")
def error_on_stdout(job):
    log = logging.Logger("train")
    log.addHandler(logging.StreamHandler(sys.stdout))
    warnings.warn("the old tokenizer is deprecated", FutureWarning, stacklevel=1)
    try:
        Path("data/train.jsonl").read_text()
    except OSError:
        log.exception("training failed")
        sys.exit(1)


def run_pytest(job, test):
    import pytest

    file = Path(f"test_rank{job.rank}.py")
    file.write_text(f"import torch\nimport torch.distributed as dist\n\ndef test_it():\n {test}\n")
    if code := pytest.main(["--quiet", "-p", "no:cacheprovider", str(file)]):
        sys.exit(code)


@at("step")
def pytest_fails(job):
    run_pytest(job, "assert torch.ones(1).item() == 2, 'the weights ' + 'differ'")


@at("step")
def exit_with_message(job):
    sys.exit("no checkpoint matches run-17")


@at("step")
def silent_excepthook(job):
    sys.excepthook = lambda *_: print("the crash was sent to the tracker")
    raise NotImplementedError("no kernel for this layout")


# A rank that has failed, and is not the first to end.


@at("step")
def raises_and_lingers(job):
    threading.Thread(target=time.sleep, args=(FOREVER,)).start()
    raise ValueError("the batch is empty")


@at("step")
def raises_and_sticks_at_exit(job):
    atexit.register(time.sleep, FOREVER)
    raise ValueError("the batch is empty")


@at("step")
def slow_cleanup(job):
    try:
        raise OverflowError("the loss scale is too large")
    finally:
        dist.destroy_process_group()
        time.sleep(2)


@at("step", everywhere=True)
def survivors_save(job):
    if job.at_fault:
        raise ValueError("the batch is empty")
    time.sleep(3)
    print(f"rank {job.rank} has saved")


# Signals and bare exits.


@at("step")
def segfault(job):
    ctypes.string_at(0)


@at("step")
def aborts(job):
    os.abort()


@at("step")
def out_of_memory(job):
    signal.raise_signal(signal.SIGKILL)


@at("step")
def truncated_mapping(job):
    with tempfile.TemporaryFile() as file:
        file.truncate(4096)
        tokens = mmap.mmap(file.fileno(), 4096)
        file.truncate(0)
        return tokens[0]


@at("sample")
def loader_worker_killed(job):
    time.sleep(1)
    signal.raise_signal(signal.SIGKILL)


def gather_predictions(job, rows):
    """Gloo aborts the rank that receives more than it expects, which need not be the odd one."""
    predictions = job.ones(rows if job.at_fault else 8, 10)
    dist.all_gather([torch.empty_like(predictions) for _ in range(job.world)], predictions)


@at("step", everywhere=True)
def gathers_a_shorter_batch(job):
    gather_predictions(job, 5)


@at("step", everywhere=True)
def gathers_a_longer_batch(job):
    gather_predictions(job, 12)


@at("step")
def bare_exit_code(job):
    os._exit(42)


@at("step")
def stops_early_alone(job):
    sys.exit(0)


@at("script", everywhere=True)
def uneven_data(job):
    loops.prepare_ddp(job)
    loops.uneven_epoch(job)


# Timeouts, in which a rank that only waits is the first to fail.


def download_dataset():
    time.sleep(FOREVER)


@at("init", everywhere=True)
def store_timeout(job):
    job.timeout = timedelta(seconds=HANG_TIMEOUT + 2)
    if job.at_fault:
        download_dataset()


@at("step", everywhere=True)
def collective_timeout(job):
    hasty = dist.new_group(timeout=timedelta(seconds=HANG_TIMEOUT + 1))
    dist.barrier(hasty)
    if job.at_fault:
        download_dataset()
    dist.all_reduce(job.ones(1), group=hasty)


@at("script", everywhere=True)
def two_rank_zeros(job):
    dist.init_process_group("gloo", rank=0, world_size=job.world, timeout=timedelta(seconds=5))
    dist.barrier()


@at("step", everywhere=True)
def swallows_error_and_leaves(job):
    with contextlib.suppress(KeyError):
        if job.at_fault:
            missing_key(job)
        return
    dist.destroy_process_group()
    time.sleep(1)
    sys.exit(0)
