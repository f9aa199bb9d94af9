"""A model and data whose steps take about 60 ms, and the slowdowns that can be planted in them.

The script's first argument names the slowdown. Each rank writes the time of each step to a file.
"""

import os
import sys
import time

import torch

KIND = sys.argv[1]
RANK = int(os.environ["RANK"])
BATCH, WIDTH = 4, 320
WORKERS = int(KIND in ("too_few_workers", "workers_restart"))


class Samples(torch.utils.data.Dataset):
    def __init__(self, length=100_000):
        self.length = 48 if KIND == "workers_restart" else length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"inputs": decode(index)}


def decode(index):
    if KIND == "slow_decode" or (KIND == "one_slow_disk" and RANK == 1):
        time.sleep(0.015)
    if KIND == "too_few_workers":
        time.sleep(0.035)
    return torch.randn(WIDTH, generator=torch.Generator().manual_seed(index))


def collate(samples):
    until = time.perf_counter() + (0.04 if KIND == "slow_collate" else 0)
    while time.perf_counter() < until: pass  # noqa: E701  # fmt: skip
    return torch.utils.data.default_collate(samples)


def open_files(_worker):
    time.sleep(0.4)


def loader(**options):
    start = open_files if KIND == "workers_restart" else None
    return torch.utils.data.DataLoader(
        Samples(), BATCH, num_workers=WORKERS, collate_fn=collate, worker_init_fn=start, **options
    )


def throttle():
    time.sleep(0.05)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, inputs):
        time.sleep(0.055)
        if KIND == "slow_rank" and RANK == 1:
            throttle()
        return {"loss": (self.layer(inputs) - inputs).square().mean()}


def upload_metrics():
    time.sleep(0.05)


def write_to_slow_disk():
    time.sleep(0.8)


def note_step():
    with open(f"steps.{RANK}", "a") as file:
        file.write(f"{time.monotonic()}\n")
