"""The Python worker of `accel test`, which runs the checks on the user's own torch.

accel-check is the same worker for accel's C++ runtime. The order and deadlines of the checks live
in the accel binary: this script starts `accel --check` and answers its requests, which
lib/check/worker.hpp lists. With --serve FD, accel has started this script instead.

This file runs as a plain script in the user's environment, so it may import torch but nothing from
accel_launch.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import json
import math
import os
import runpy
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed

# What torch.distributed exports depends on how torch was built, which mypy cannot follow.
dist: Any = torch.distributed

Json = dict[str, Any]


@functools.cache
def rendezvous(timeout: float) -> tuple[Any, int, int]:
    """Connects to the job's store, and returns the store, this rank and the world size."""
    store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))
    return store, rank, size


class Job:
    """The collectives of a job with one process. Subclasses implement them for several ranks."""

    rank = 0
    size = 1
    backend = "no backend"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def exchange(self, value: Any) -> list[Any]:
        """Returns every rank's value, without using the collectives that are under test."""
        return [value]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def broadcast(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        return tensor

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def barrier(self) -> None:
        pass

    def distribute(self, model: torch.nn.Module) -> torch.nn.Module:
        return model

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.step()

    def device_name(self) -> str:
        """Returns a name that two ranks have in common only if they share a device.

        A CPU rank counts its own process as its device.
        """
        if self.device.type == "cpu":
            return f"process {os.getpid()} of rank {self.rank} on {socket.gethostname()}"
        properties = getattr(torch, self.device.type).get_device_properties(self.device)
        return f"{getattr(properties, 'uuid', self.device)} on {socket.gethostname()}"

    def close(self) -> None:
        pass


class C10dJob(Job):
    """A job whose ranks communicate through torch.distributed."""

    def __init__(self, device: torch.device, timeout: float) -> None:
        super().__init__(device)
        self.backend = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}[device.type]
        store, self.rank, self.size = rendezvous(timeout)
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.store = dist.PrefixStore(f"accel-check-python/{restarts}", store)
        self.exchanges = 0
        dist.init_process_group(
            self.backend,
            store=self.store,
            rank=self.rank,
            world_size=self.size,
            timeout=timedelta(seconds=timeout),
        )

    def exchange(self, value: Any) -> list[Any]:
        self.exchanges += 1
        self.store.set(f"{self.exchanges}/{self.rank}", json.dumps(value))
        return [json.loads(self.store.get(f"{self.exchanges}/{rank}")) for rank in range(self.size)]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(tensor)
        return tensor

    def broadcast(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        dist.broadcast(tensor, source)
        return tensor

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor)
        return torch.cat(parts)

    def barrier(self) -> None:
        dist.barrier(device_ids=[self.device.index] if self.backend == "nccl" else None)

    def distribute(self, model: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(model)

    def close(self) -> None:
        # Rank 0 hosts the store, so it must wait until the other ranks are done with the store.
        self.store.set(f"left/{self.rank}", "")
        if self.rank == 0:
            self.store.wait([f"left/{rank}" for rank in range(self.size)])
        dist.destroy_process_group()


class XlaJob(Job):
    """A job whose ranks torch_xla has spawned."""

    backend = "xla"

    def __init__(self) -> None:
        self.xm = importlib.import_module("torch_xla.core.xla_model")
        runtime = importlib.import_module("torch_xla.runtime")
        super().__init__(importlib.import_module("torch_xla").device())
        self.rank, self.size = runtime.global_ordinal(), runtime.world_size()

    def exchange(self, value: Any) -> list[Any]:
        payloads = self.xm.rendezvous("accel-check", json.dumps(value).encode())
        return [json.loads(payload) for payload in payloads]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = self.xm.all_reduce(self.xm.REDUCE_SUM, tensor)
        return total

    def broadcast(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        self.xm.collective_broadcast([tensor], source)
        return tensor

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        whole: torch.Tensor = self.xm.all_gather(tensor)
        return whole

    def barrier(self) -> None:
        self.xm.rendezvous("accel-check-barrier")

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        self.xm.optimizer_step(optimizer, barrier=True)

    def device_name(self) -> str:
        return f"{self.xm.xla_real_devices([str(self.device)])[0]} on {socket.gethostname()}"


def choose_device() -> torch.device:
    """Selects and returns the device that accelerate would give this rank."""
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes"):
        return torch.device("cpu")
    for kind in ("cuda", "xpu"):
        module = getattr(torch, kind, None)
        if module is not None and module.is_available():
            # With more ranks than devices, wrap around as accelerate does. `accel test` then
            # reports the ranks that share a device as a failure.
            index = int(os.environ.get("LOCAL_RANK", "0")) % module.device_count()
            module.set_device(index)
            return torch.device(kind, index)
    return torch.device("cpu")


def connect(request: Json) -> Job:
    os.environ.update(request["variables"])
    if os.environ.get("ACCEL_XLA") == "1":
        return XlaJob()
    if "RANK" not in os.environ:
        return Job(choose_device())
    return C10dJob(choose_device(), request["timeout"])


def compare(found: torch.Tensor, wanted: torch.Tensor) -> Json:
    """Returns a check's result: the number of elements in which `found` differs from `wanted`."""
    return {"wrong": int((found.cpu() != wanted).sum())}


def pattern(rank: int) -> torch.Tensor:
    """Returns a rank's test data.

    The values differ by rank and by index, and add up without rounding. The tensor is large enough
    for a backend to send it in several pieces.
    """
    return ((torch.arange(100_003) + rank) % 251).float()


def probe_barrier(job: Job, _: Json) -> Json:
    job.barrier()
    return {}


def probe_broadcast(job: Job, _: Json) -> Json:
    sources = sorted({0, job.size - 1})
    results = [job.broadcast(pattern(job.rank).to(job.device), source) for source in sources]
    return compare(torch.cat(results), torch.cat([pattern(source) for source in sources]))


def probe_all_gather(job: Job, _: Json) -> Json:
    whole = job.all_gather(pattern(job.rank)[:1000].to(job.device))
    return compare(whole, torch.cat([pattern(rank)[:1000] for rank in range(job.size)]))


def probe_all_reduce(job: Job, _: Json) -> Json:
    total = job.all_reduce(pattern(job.rank).to(job.device))
    return compare(total, sum(map(pattern, range(1, job.size)), pattern(0)))


def probe_sharding(job: Job, request: Json) -> Json:
    """Counts the samples in this rank's shard that are repeats, or belong to a lower rank too."""
    samples = request["samples"]
    sampler: torch.utils.data.DistributedSampler[int] = torch.utils.data.DistributedSampler(
        torch.utils.data.TensorDataset(torch.arange(samples)), job.size, job.rank
    )
    share = len(range(job.rank, samples, job.size))
    # DistributedSampler pads short shards with repeated samples; the slice drops that padding.
    shards = job.exchange(list(sampler)[:share])
    earlier = {index for shard in shards[: job.rank] for index in shard}
    return {"wrong": share - len(set(shards[job.rank]) - earlier)}


def probe_random_state(job: Job, _: Json) -> Json:
    """Takes over rank 0's generator state, and returns draws that all ranks should agree on."""
    generator = torch.Generator().manual_seed(job.rank)
    state = job.broadcast(generator.get_state().int().to(job.device), 0)
    generator.set_state(state.cpu().byte())
    return {"draws": torch.randperm(64, generator=generator).tolist()}


def probe_precision(job: Job, _: Json) -> Json:
    """Reports whether this device can compute in the job's mixed precision."""
    name = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    # Test fp8 with bf16, because under fp8 all operations but matrix products run in bf16.
    types = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
    dtype = types.get("bf16" if name == "fp8" else name)
    supported = dtype is not None and name != "fp8"
    if job.device.type == "cuda" and torch.version.hip is None and dtype is not None:
        needed = {"bf16": (8, 0), "fp8": (8, 9)}.get(name, (0, 0))
        supported = torch.cuda.get_device_capability(job.device) >= needed
    if supported:
        matrix = torch.eye(16, device=job.device) * 3
        with torch.autocast(job.device.type, dtype) if name != "no" else contextlib.nullcontext():
            product = matrix @ matrix
        supported = product.dtype == dtype and torch.equal(product.float().cpu(), torch.eye(16) * 9)
    return {"name": "fp32" if name == "no" else name, "supported": supported}


def probe_training(job: Job, _: Json) -> Json:
    """Trains a model on all ranks and in one process, and returns how far the weights differ."""
    steps, rows = 5, 4
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(steps, job.size * rows, 9, generator=generator).to(job.device)
    reference = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    for parameter in reference.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5, generator=generator)
    replica = copy.deepcopy(reference)

    def train(trainer: Job, model: torch.nn.Module) -> torch.Tensor:
        model = trainer.distribute(model.to(job.device))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in data[:, trainer.rank :: trainer.size]:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(batch[:, 1:]), batch[:, :1])
            torch.autograd.backward(loss)
            trainer.step(optimizer)
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()

    gap = (train(job, replica) - train(Job(job.device), reference)).abs().max().item()
    # Allow a larger gap on XLA, because a TPU multiplies float32 matrices in bf16.
    tolerance = 1e-2 if job.device.type == "xla" else 1e-4
    return {"gap": gap if math.isfinite(gap) else None, "tolerance": tolerance}


def probe_time(job: Job, request: Json) -> Json:
    """Returns the duration of each of several all-reduces of the requested size."""
    tensor = torch.zeros(request["bytes"] // 4, device=job.device)
    times = []
    for _ in range(request["repeats"]):
        start = time.perf_counter()
        job.all_reduce(tensor)[0].item()  # item() waits until the device has finished.
        times.append(time.perf_counter() - start)
    return {"seconds": times}


PROBES: dict[str, Callable[[Job, Json], Json]] = {
    "exchange": lambda job, request: {"texts": job.exchange(request["text"])},
    "barrier": probe_barrier,
    "broadcast": probe_broadcast,
    "all-gather": probe_all_gather,
    "all-reduce": probe_all_reduce,
    "sharding": probe_sharding,
    "random state": probe_random_state,
    "precision": probe_precision,
    "training": probe_training,
    "time": probe_time,
}


class Worker:
    """Answers accel's requests, each a line of JSON, until accel closes the connection."""

    job: Job

    def answer(self, request: Json) -> Json:
        if probe := PROBES.get(request["do"]):
            return probe(self.job, request)
        if request["do"] == "open_store":
            rendezvous(request["timeout"])
        elif request["do"] == "close":
            self.job.close()
        elif request["do"] == "connect":
            job = self.job = connect(request)
            return {
                "rank": job.rank,
                "size": job.size,
                "backend": job.backend,
                "library": f"torch {torch.__version__}",
                "device": job.device.type,
                "device_name": job.device_name(),
            }
        return {}

    def serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile() as requests, contextlib.suppress(ConnectionError):
            for line in requests:
                try:
                    answer = self.answer(json.loads(line))
                except Exception as error:
                    traceback.print_exc()
                    answer = {"error": str(error) or repr(error)}
                connection.sendall(json.dumps(answer).encode() + b"\n")


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        return Worker().serve(socket.socket(fileno=int(sys.argv[2])))
    accel = runpy.run_path(os.path.join(os.path.dirname(__file__), "binary.py"))["find_accel"]()
    ours, theirs = socket.socketpair()
    with theirs:
        worker_flags = [
            "--socket",
            str(theirs.fileno()),
            "--program",
            sys.executable,
            "--script",
            __file__,
        ]
        checks = subprocess.Popen(
            [accel, "--check", *worker_flags, *sys.argv[1:]], pass_fds=[theirs.fileno()]
        )

    def exit_if_checks_fail() -> None:
        # Exit without clean-up: the main thread may be stuck in a collective, and Python's shutdown
        # would wait for other ranks that are stuck.
        if code := checks.wait():
            os._exit(code if code > 0 else 128 - code)

    watcher = threading.Thread(target=exit_if_checks_fail, daemon=True)
    watcher.start()
    Worker().serve(ours)
    watcher.join()


if __name__ == "__main__":
    main()
