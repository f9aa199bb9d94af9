"""A hand-written loop with a Checkpointer, under DDP or FSDP2, with an evaluation in each epoch."""

import argparse

import journal
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from accel_launch import Checkpointer

parser = argparse.ArgumentParser()
parser.add_argument("--fsdp", action="store_true")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()


class Noisy(TensorDataset):
    def __getitem__(self, index):
        inputs, target = super().__getitem__(index)
        return index, inputs + 0.1 * torch.randn(8), target


journal.introduce()
dist.init_process_group("gloo")
torch.manual_seed(0)
inputs = torch.randn(176, 8)
data = Noisy(inputs, inputs.sum(1, keepdim=True))
norm = nn.LayerNorm(32) if args.fsdp else nn.BatchNorm1d(32)
model = nn.Sequential(nn.Linear(8, 32), norm, nn.Dropout(0.2), nn.ReLU(), nn.Linear(32, 1))
if args.fsdp:
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
else:
    model = DistributedDataParallel(model)
torch.manual_seed(1 + dist.get_rank())
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=4, sampler=sampler, num_workers=args.workers)
tally = {"epochs": 0}

checkpointer = Checkpointer("out", model=model, optimizer=optimizer, rate=scheduler, tally=tally)
for epoch in checkpointer.epochs(args.epochs):
    sampler.set_epoch(epoch)
    optimizer.param_groups[0]["eps"] *= 10
    shift = torch.randn(8)
    for count, (indices, inputs, targets) in checkpointer.enumerate(loader):
        with open(f"samples.{epoch}.log", "a") as file:
            print(*indices.tolist(), file=file)
        loss = (model(inputs + shift) - targets).square().mean()
        journal.at("forward", checkpointer.step + 1)
        loss.backward()
        if count % 2 == 1:
            journal.at("update", checkpointer.step + 1)
            optimizer.step()
            optimizer.zero_grad()
            journal.at("step", checkpointer.step + 1)
    scheduler.step()
    tally["epochs"] += 1
    journal.at("epoch", checkpointer.step)
    dist.all_reduce(loss.detach())

journal.at("end", 0)
assert tally["epochs"] == args.epochs
dist.barrier()
journal.declare(model)
dist.destroy_process_group()
