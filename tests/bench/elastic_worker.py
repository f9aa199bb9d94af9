"""DDP with steps of 50 ms, which saves twice a second. Rank 0 logs each step's number and time."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.AdamW(model.parameters())
step = 0
if Path("saved.pt").exists():
    step, weights, moments = torch.load("saved.pt")
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)

while True:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    time.sleep(0.05)  # As if for a GPU.
    optimizer.step()
    step += 1
    if dist.get_rank() == 0:
        with open("steps", "a") as log:
            print(step, time.monotonic(), file=log)
        if step % 10 == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), "new.pt")
            os.replace("new.pt", "saved.pt")
