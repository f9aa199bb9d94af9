"""One step of DDP with AdamW. Then each rank prints the time, and does as it is told:

end    exits
stay   sleeps
crash  in the first attempt, only rank 1 prints; it is killed while the others go on training
"""

import json
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
)
optimizer = torch.optim.AdamW(model.parameters())


def step() -> None:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()


def stamp() -> None:
    record = {"time": time.monotonic(), "world_size": dist.get_world_size()}
    os.write(1, f"{json.dumps(record)}\n".encode())


step()
if sys.argv[1] == "crash" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    for _ in range(100):
        step()
    while dist.get_rank() != 1:
        step()
    stamp()
    signal.raise_signal(signal.SIGKILL)
stamp()
while sys.argv[1] == "stay":
    signal.pause()
dist.barrier()
dist.destroy_process_group()
