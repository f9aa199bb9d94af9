"""Stands in for torch_xla where it is not installed: a pool with one process for each device."""

import concurrent.futures
import multiprocessing
import os
import sys

sys.modules["torch_xla.runtime"] = sys.modules[__name__]
sys.modules["torch_xla.distributed.xla_multiprocessing"] = sys.modules[__name__]


def device_type():
    return os.environ.get("PJRT_DEVICE", "CPU")


def local_device_count():
    return 1 if device_type() == "CPU" else 2


def global_ordinal():
    return int(os.environ.get("PJRT_LOCAL_PROCESS_RANK", "0"))


local_ordinal = global_ordinal


def addressable_device_count():
    return 1


def run(function, index):
    os.environ["PJRT_LOCAL_PROCESS_RANK"] = str(index)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(function, index).result()


def spawn(function, nprocs=None):
    if nprocs == 1:
        return function(0)
    count, context = local_device_count(), multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(count, context) as pool:
        list(pool.map(run, [function] * count, range(count)))
