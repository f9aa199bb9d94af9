"""A DDP loop over a DataLoader, with steps of about 1 ms. `saved` adds a Checkpointer.

Gloo's time on two cores varies by more than is to be measured. So only every eighth step exchanges
its gradients, and the result is the median over blocks of steps.
"""

import itertools
import json
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from accel_launch import Checkpointer  # type: ignore[import-not-found]

WIDTH, BLOCK, BLOCKS = 320, 200, 12

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.utils.data.TensorDataset(torch.randn(2 * (BLOCK * BLOCKS + 1), 32, WIDTH))
loader = DataLoader(data, None, sampler=DistributedSampler(data))
batches = enumerate(loader)
if sys.argv[1:] == ["saved"]:
    batches = Checkpointer("out", model=model, optimizer=optimizer).enumerate(loader)
times = []
for index, (batch,) in batches:
    if index % BLOCK == 0:
        times.append(time.perf_counter())
    model.require_backward_grad_sync = index % 8 == 0
    optimizer.zero_grad()
    torch.autograd.backward(nn.functional.mse_loss(model(batch), batch))
    optimizer.step()
if dist.get_rank() == 0:
    blocks = [end - start for start, end in itertools.pairwise(times[1:])]
    print(json.dumps({"seconds": statistics.median(blocks) / BLOCK}))
dist.destroy_process_group()
