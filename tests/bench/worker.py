"""The Python peer of worker.cpp: `first`, or `step WIDTH...`."""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn


def say(**record: object) -> None:
    """In one write, since torchrun's ranks share their stream."""
    os.write(1, f"{json.dumps(record)}\n".encode())


def first() -> None:
    dist.init_process_group("gloo")
    ranks = torch.ones(1)
    dist.all_reduce(ranks)
    say(time=time.monotonic(), world_size=int(ranks))


def time_step(width: int, device: torch.device) -> float:
    """By the method of timing.hpp."""
    layers = [
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, width),
    ]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data, target = torch.randn(2, 32, width, device=device)
    calls, batches = max(4, 2048 // width), []
    for _ in range(13):
        start = time.perf_counter()
        for _ in range(calls):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.mse_loss(model(data), target))
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        batches.append((time.perf_counter() - start) / calls)
    return statistics.median(batches[2:])


def step(widths: list[int]) -> None:
    device = torch.device("cpu")
    if os.environ.get("ACCELERATE_USE_CPU") != "true":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl")
    seconds = [time_step(width, device) for width in widths]
    if dist.get_rank() == 0:
        say(backend=dist.get_backend(), seconds=seconds)


if __name__ == "__main__":
    if sys.argv[1] == "first":
        first()
    else:
        step([int(width) for width in sys.argv[2:]])
    dist.destroy_process_group()
