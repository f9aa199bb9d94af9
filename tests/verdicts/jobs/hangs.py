"""Bugs that leave a job waiting for ever."""

import ctypes
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import loops
import torch
import torch.distributed as dist
from job import FOREVER, at

# Ranks that wait in different collectives.


@at("step", everywhere=True)
def extra_barrier(job):
    if job.at_fault:
        dist.barrier()
    dist.all_reduce(job.ones(8, 10))


@at("step", everywhere=True)
def halves_disagree(job):
    if job.rank % 2:
        dist.barrier()
    dist.all_reduce(job.ones(8, 10))


@at("step", everywhere=True)
def gather_on_main_only(job):
    if job.driver.is_main_process:
        job.driver.gather_for_metrics(job.ones(8, 10))
    job.driver.wait_for_everyone()


@at("step", everywhere=True)
def gathers_an_empty_batch(job):
    job.driver.gather_for_metrics(job.ones(0 if job.at_fault else 8, 10))


@at("step", everywhere=True)
def full_weights_on_one_rank(job):
    if job.at_fault:
        torch.save(job.model[0].weight.full_tensor() + 0, "weights.pt")
    dist.barrier()


@at("step")
def evaluates_alone(job):
    job.driver.evaluate()


@at("script", everywhere=True)
def uneven_data_then_barrier(job):
    loops.prepare_ddp(job)
    loops.uneven_epoch(job)
    dist.barrier()


@at("step", everywhere=True)
def everyone_receives(job):
    dist.recv(job.ones(4), (job.rank + 1) % job.world)


# A rank that never enters the collective.


def read_shard():
    os.mkfifo("shard")
    Path("shard").read_bytes()


@at("step")
def stuck_reading(job):
    read_shard()


@at("sample")
def stuck_loader_worker(job):
    read_shard()


@at("step")
def stuck_deep_in_the_model(job):
    def log_activations(*_):
        read_shard()

    job.model.bert.encoder.layer[1].attention.self.query.register_forward_hook(log_activations)


@at("step")
def stuck_in_backward(job):
    def log_gradient(_):
        read_shard()

    next(job.model.parameters()).register_hook(log_gradient)


@at("step", everywhere=True)
def stuck_in_subgroup(job):
    """Two ranks wait for the partner of the rank at fault, who waits too."""
    pair, _ = dist.new_subgroups(2)
    dist.barrier()
    if job.at_fault:
        read_shard()
    dist.all_reduce(job.ones(4), group=pair)


@at("step", everywhere=True)
def others_wait_elsewhere(job):
    """As on GPUs, the collective returns at once, and the others spin in their next line."""
    if job.at_fault:
        read_shard()
    work = dist.all_reduce(job.ones(4), async_op=True)
    while not work.is_completed():
        time.sleep(0.01)


@at("step")
def new_group_alone(job):
    dist.new_group(list(range(job.world)))


@at("step")
def holds_the_gil(job):
    mutex = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


@at("step")
def endless_loop(job):
    length = 1
    while length % 8:
        length += 2


@at("step")
def waits_for_a_child(job):
    subprocess.run(["sleep", str(FOREVER)])


@at("step")
def prefetch_thread_died(job):
    batches = queue.Queue()
    threading.Thread(target=lambda: batches.put(1 / 0)).start()
    batches.get()


@at("step")
def frozen(job):
    signal.raise_signal(signal.SIGSTOP)


def keep_logging():
    while True:
        logging.warning("memory is fine")
        time.sleep(0.5)


@at("step", everywhere=True)
def chatty_deadlock(job):
    threading.Thread(target=keep_logging, daemon=True).start()
    if job.at_fault:
        with (lock := threading.Lock()):
            lock.acquire()


@at("step", everywhere=True)
def all_stuck_alike(job):
    threading.Event().wait()


@at("end")
def thread_outlives_training(job):
    threading.Thread(target=read_shard).start()
    print("training is over", file=sys.stderr)
