"""The worker of `accel test --worker python`: checks that this Python's torch can train as one job.

It runs as a plain script in the user's environment, so it needs torch and nothing of its package.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import importlib
import json
import os
import socket
import statistics
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed

# What this module exports depends on how torch was built, which a type checker cannot follow.
dist: Any = torch.distributed

EXIT_TIMEOUT = 124


class Failure(Exception):
    """What a check found wrong on this rank, and the likely fix."""


class Job:
    """A job of one process, with nobody to talk to. Its subclasses talk."""

    rank = 0
    size = 1
    backend = "no backend"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's value, by a path that does not rest on the collectives under test."""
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
        """The same on two ranks only if they share a device. A CPU rank's device is its process."""
        if self.device.type == "cpu":
            return f"process {os.getpid()} of rank {self.rank} on {socket.gethostname()}"
        properties = getattr(torch, self.device.type).get_device_properties(self.device)
        return f"{getattr(properties, 'uuid', self.device)} on {socket.gethostname()}"

    def close(self) -> None:
        pass


class C10dJob(Job):
    """Ranks that talk through torch.distributed."""

    def __init__(self, device: torch.device, patience: timedelta) -> None:
        super().__init__(device)
        self.backend = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}[device.type]
        store, self.rank, self.size = next(dist.rendezvous("env://", timeout=patience))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.store = dist.PrefixStore(f"accel-check/{attempt}", store)
        self.exchanges = 0
        dist.init_process_group(
            self.backend, store=self.store, rank=self.rank, world_size=self.size, timeout=patience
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
        # Rank 0 hosts the store, so it leaves last.
        self.store.set(f"left/{self.rank}", "")
        if self.rank == 0:
            self.store.wait([f"left/{rank}" for rank in range(self.size)])
        dist.destroy_process_group()


class XlaJob(Job):
    """Ranks that torch_xla has spawned."""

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
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes"):
        return torch.device("cpu")
    for kind in ("cuda", "xpu"):
        module = getattr(torch, kind, None)
        if module is not None and module.is_available():
            # As accelerate does. Ranks that then share a device fail the check of devices.
            index = int(os.environ.get("LOCAL_RANK", "0")) % module.device_count()
            module.set_device(index)
            return torch.device(kind, index)
    # accel marks several ranks on the CPU as such, unless DeepSpeed chooses their device.
    unmarked = "RANK" in os.environ and "ACCELERATE_USE_DEEPSPEED" not in os.environ
    hardware = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
    if "ACCEL_LAUNCHER" in os.environ and (unmarked or hardware):
        raise Failure(
            f"the job is set up for GPUs, but torch {torch.__version__} sees none; "
            "install a build of torch for this hardware, or pass --cpu"
        )
    return torch.device("cpu")


def connect(timeout: float) -> Job:
    if os.environ.get("ACCEL_XLA") == "1":
        return XlaJob()
    if "RANK" not in os.environ:
        return Job(choose_device())
    # Longer than the deadline, whose message says more than torch's would.
    return C10dJob(choose_device(), timedelta(seconds=2 * timeout + 10))


def network_mend() -> str:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return "try NCCL_P2P_DISABLE=1, a larger /dev/shm, or NCCL_SOCKET_IFNAME=<interface>"
    return "check the firewall, and set GLOO_SOCKET_IFNAME to an interface that all machines reach"


def expect(found: torch.Tensor, wanted: torch.Tensor) -> None:
    if not torch.equal(found.cpu(), wanted):
        raise Failure(f"it got a wrong result; {network_mend()}")


def pattern(rank: int) -> torch.Tensor:
    """Differs by rank and by place, sums exactly, and is large enough to travel in pieces."""
    return ((torch.arange(100_003) + rank) % 251).float()


def check_world_size(job: Job, asked: int | None) -> str:
    answers = len(job.exchange(None))
    if asked not in (None, answers):
        raise Failure(
            f"{asked} processes were asked for, and it is in a job of {answers}; "
            "check --num_processes and --num_machines on every machine"
        )
    return f"{answers}, as asked" if asked else str(answers)


def check_devices(job: Job) -> str:
    names = job.exchange(job.device_name())
    if (first := names.index(names[job.rank])) != job.rank:
        raise Failure(
            f"it shares {names[first]} with rank {first}; "
            "start one process for each GPU, and check --gpu_ids and CUDA_VISIBLE_DEVICES"
        )
    return "a CPU process for each rank" if job.device.type == "cpu" else "one for each rank"


def check_barrier(job: Job) -> str:
    job.barrier()
    return "every rank came"


def check_broadcast(job: Job) -> str:
    sources = sorted({0, job.size - 1})
    results = [job.broadcast(pattern(job.rank).to(job.device), source) for source in sources]
    expect(torch.cat(results), torch.cat([pattern(source) for source in sources]))
    return "exact"


def check_all_gather(job: Job) -> str:
    whole = job.all_gather(pattern(job.rank)[:1000].to(job.device))
    expect(whole, torch.cat([pattern(rank)[:1000] for rank in range(job.size)]))
    return "exact"


def check_all_reduce(job: Job) -> str:
    total = job.all_reduce(pattern(job.rank).to(job.device))
    expect(total, sum(map(pattern, range(1, job.size)), pattern(0)))
    return "exact"


def check_sharding(job: Job) -> str:
    samples = 1009
    sampler: torch.utils.data.DistributedSampler[int] = torch.utils.data.DistributedSampler(
        torch.utils.data.TensorDataset(torch.arange(samples)), job.size, job.rank
    )
    # The sampler pads the last round with repeats.
    shards = job.exchange(list(sampler)[: len(range(job.rank, samples, job.size))])
    earlier = {index for shard in shards[: job.rank] for index in shard}
    mine = shards[job.rank]
    if len(set(mine) - earlier) != len(range(job.rank, samples, job.size)):
        raise Failure(
            "its shard repeats or misses samples; install the same torch on every machine"
        )
    return f"each of {samples} samples once"


def check_random_state(job: Job) -> str:
    generator = torch.Generator().manual_seed(job.rank)
    state = job.broadcast(generator.get_state().int().to(job.device), 0)
    generator.set_state(state.cpu().byte())
    draws = job.exchange(torch.randperm(64, generator=generator).tolist())
    if draws[job.rank] != draws[0]:
        raise Failure(
            "it draws other numbers than rank 0 from the same state; "
            "install the same torch on every machine"
        )
    return "ranks draw the same numbers"


def check_precision(job: Job) -> str:
    name = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if (first := job.exchange(name)[0]) != name:
        raise Failure(f"it has {name} and rank 0 has {first}; give every machine the same config")
    # Under fp8, what is not a matrix product runs in bf16.
    types = {"no": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
    dtype = types.get("bf16" if name == "fp8" else name)
    able = dtype is not None and name != "fp8"
    if job.device.type == "cuda" and torch.version.hip is None and dtype is not None:
        needed = {"bf16": (8, 0), "fp8": (8, 9)}.get(name, (0, 0))
        able = torch.cuda.get_device_capability(job.device) >= needed
    if able:
        matrix = torch.eye(16, device=job.device) * 3
        with torch.autocast(job.device.type, dtype) if name != "no" else contextlib.nullcontext():
            product = matrix @ matrix
        able = product.dtype == dtype and torch.equal(product.float().cpu(), torch.eye(16) * 9)
    if not able:
        raise Failure(f"{job.device} does not compute in {name}; choose another --mixed_precision")
    return "fp32" if name == "no" else name


def check_training(job: Job) -> str:
    steps, rows = 5, 4
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(steps, job.size * rows, 9, generator=generator).to(job.device)
    alone = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    for parameter in alone.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5, generator=generator)
    shared = copy.deepcopy(alone)

    def train(trainer: Job, model: torch.nn.Module) -> torch.Tensor:
        model = trainer.distribute(model.to(job.device))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in data[:, trainer.rank :: trainer.size]:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(batch[:, 1:]), batch[:, :1])
            torch.autograd.backward(loss)
            trainer.step(optimizer)
        return torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()

    gap = (train(job, shared) - train(Job(job.device), alone)).abs().max().item()
    # A TPU multiplies float32 matrices in bf16.
    if not gap < (1e-2 if job.device.type == "xla" else 1e-4):
        raise Failure(f"its weights are {gap:.1e} from those of one process; {network_mend()}")
    return f"within {gap:.0e} of one process"


def time_all_reduce(job: Job, size: int, repeats: int) -> float:
    tensor = torch.zeros(size // 4, device=job.device)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job.all_reduce(tensor)[0].item()  # Reading waits for the device.
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check_latency(job: Job) -> str:
    return f"{time_all_reduce(job, 4 << 10, 25) * 1e6:.1f} us to all-reduce 4 KiB"


def check_bandwidth(job: Job) -> str:
    return f"{(16 << 20) / time_all_reduce(job, 16 << 20, 5) / 1e9:.2f} GB/s to all-reduce 16 MiB"


def name_ranks(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"


class Runner:
    """Runs checks under a deadline, prints rank 0's table, and ends the process on a failure."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.rank = int(os.environ.get("RANK", "0"))
        self.ending = threading.Lock()

    def row(self, check: str, result: str, detail: str) -> None:
        if self.rank == 0:
            print(f"{check:<14}{result:<8}{detail}", flush=True)

    def leave(self, check: str, problem: str, code: int = 1, after: float = 0) -> NoReturn:
        """Skips Python's clean-up, which would wait for the ranks that are stuck."""
        with self.ending:
            time.sleep(after)
            print(f"check '{check}' {problem}", file=sys.stderr, flush=True)
            os._exit(code)

    @contextlib.contextmanager
    def guard(self, check: str) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self.watch, args=(check, done), daemon=True).start()
        try:
            yield
        except Exception as error:
            problem = str(error)
            if not isinstance(error, Failure):
                traceback.print_exc()
                problem = f"{(problem.splitlines() or [repr(error)])[0]}; {network_mend()}"
            self.row(check, "FAILED", f"on rank {self.rank}")
            self.leave(check, f"failed on rank {self.rank}: {problem}")
        finally:
            done.set()

    def watch(self, check: str, done: threading.Event) -> None:
        if done.wait(self.timeout / 2):
            return
        findings = [f"rank {self.rank} is stuck in it; {network_mend()}"]
        if "MASTER_PORT" in os.environ and "WORLD_SIZE" in os.environ:
            arguments = (check, done, findings)
            threading.Thread(target=self.call_roll, args=arguments, daemon=True).start()
        if not done.wait(self.timeout / 2):
            self.row(check, "FAILED", f"overdue after {self.timeout:g} s")
            self.leave(check, f"is overdue after {self.timeout:g} s: {findings[-1]}", EXIT_TIMEOUT)

    def call_roll(self, check: str, done: threading.Event, findings: list[str]) -> None:
        """Ranks that wait sign in at the store, so those that do not are the ones to blame."""
        host, port = os.environ.get("MASTER_ADDR", ""), int(os.environ["MASTER_PORT"])
        if self.rank != 0:
            findings.append(f"rank 0 does not answer at {host}:{port}; {network_mend()}")
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        key = f"accel-check/{attempt}/waiting/{check}/"
        with contextlib.suppress(RuntimeError):
            store = dist.TCPStore(host, port, timeout=timedelta(seconds=self.timeout))
            store.set(f"{key}{self.rank}", "")
            absent = list(range(int(os.environ["WORLD_SIZE"])))
            while absent and not done.wait(0.05):
                absent = [rank for rank in absent if not store.check([f"{key}{rank}"])]
                who = f"no answer from {name_ranks(absent)}" if absent else "every rank is waiting"
                findings[:] = [f"{who}; {network_mend()}"]

    def connect(self) -> Job:
        with self.guard("connection"):
            job = connect(self.timeout)
        self.rank = job.rank
        self.row("check", "result", "detail")
        self.row(
            "connection", "ok", f"{job.backend} on {job.device.type}, torch {torch.__version__}"
        )
        return job

    def run(self, job: Job, check: str, body: Callable[[Job], str]) -> None:
        with self.guard(check):
            detail, problem = "", None
            try:
                detail = body(job)
            except Failure as failure:
                problem = str(failure)
            problems = job.exchange(problem)
            culprits = [rank for rank, found in enumerate(problems) if found]
            if not culprits:
                self.row(check, "ok", detail)
                return
            self.row(check, "FAILED", f"on {name_ranks(culprits)}")
            job.exchange(None)  # Nobody leaves before that row is out.
            job.close()
        # A launcher blames the first rank to exit, so the others give the culprit time to be first.
        problem = f"failed on rank {culprits[0]}: {problems[culprits[0]]}"
        self.leave(check, problem, after=0 if job.rank == culprits[0] else 2)


def positive(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 86400 seconds")
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks this job's ranks; run it with accel test.")
    parser.add_argument("--world_size", type=int, help="the number of ranks that was asked for")
    parser.add_argument("--timeout", type=positive, default=60, help="seconds for each check")
    options = parser.parse_args()

    runner = Runner(options.timeout)
    job = runner.connect()
    checks: dict[str, Callable[[Job], str]] = {
        "world size": lambda job: check_world_size(job, options.world_size),
        "devices": check_devices,
        "barrier": check_barrier,
        "broadcast": check_broadcast,
        "all-gather": check_all_gather,
        "all-reduce": check_all_reduce,
        "sharding": check_sharding,
        "random state": check_random_state,
        "precision": check_precision,
        "training": check_training,
    }
    if job.size > 1:
        checks |= {"latency": check_latency, "bandwidth": check_bandwidth}
    for name, body in checks.items():
        runner.run(job, name, body)
    with runner.guard("shutdown"):
        job.close()
    if job.rank == 0:
        print(f"All checks passed on {job.size} rank{'s' * (job.size > 1)}.", flush=True)


if __name__ == "__main__":
    main()
