"""Python's DDP as a reference for loss_curve in worker.cpp, whose input file it also writes."""

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

BATCH = 16

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
x = torch.randn(50 * world_size * BATCH, 8)
y = x[:, :4].argmax(1)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.BatchNorm1d(32), nn.Linear(32, 4))
if rank == 0:
    save_file({"x": x, "y": y, **model.state_dict()}, "job.safetensors")

parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-4)
for first in range(rank * BATCH, len(x), world_size * BATCH):
    rows = slice(first, first + BATCH)
    loss = nn.functional.cross_entropy(parallel(x[rows]), y[rows])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(loss.item())
if rank == 0:
    save_file(model.state_dict(), "reference.safetensors")
dist.barrier()
dist.destroy_process_group()
