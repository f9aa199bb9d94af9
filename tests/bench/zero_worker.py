"""The peer of `bench-large-model step sharded`: DDP with ZeroRedundancyOptimizer."""

import json
import os
import re
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

WIDTH, LAYERS = 2048, 24


def main() -> None:
    dist.init_process_group("gloo")
    layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=True)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
    for _ in range(3):
        data, target = torch.randn(2, 8, WIDTH)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(model(data), target))
        optimizer.step()
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    record = {"peak": int(peak) * 1024, "ranks": dist.get_world_size()}
    os.write(1, f"{json.dumps(record)}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
