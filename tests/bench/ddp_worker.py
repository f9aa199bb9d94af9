"""DDP with AdamW on a small MLP. Its argument is one of stamps.py, or `stay` to go on living."""

import signal
import sys

import torch
import torch.distributed as dist
from torch import nn

from bench import stamps

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
)
optimizer = torch.optim.AdamW(model.parameters())

for step in range(1, stamps.STEPS + 1):
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
    stamps.after_step(step)
while sys.argv[1] == "stay":
    signal.pause()
dist.barrier()
dist.destroy_process_group()
