"""A DDP loop over a DataLoader, with steps of about 1 ms. `saved` adds a Checkpointer."""

import json
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from accel_launch import Checkpointer  # type: ignore[import-not-found]

WARM_UP, STEPS = 500, 4000

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.utils.data.TensorDataset(torch.randn(2 * (WARM_UP + STEPS), 8, 64))
loader = DataLoader(data, None, sampler=DistributedSampler(data))
batches = enumerate(loader)
if sys.argv[1:] == ["saved"]:
    batches = Checkpointer("out", model=model, optimizer=optimizer).enumerate(loader)
times = []
for index, (batch,) in batches:
    if index in (WARM_UP, WARM_UP + STEPS - 1):
        times.append(time.perf_counter())
    optimizer.zero_grad()
    torch.autograd.backward(nn.functional.mse_loss(model(batch), batch))
    optimizer.step()
if dist.get_rank() == 0:
    print(json.dumps({"seconds": (times[1] - times[0]) / (STEPS - 1)}))
dist.destroy_process_group()
