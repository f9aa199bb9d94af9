"""Trains a small network with plain DistributedDataParallel, on GPUs or on the CPU.

    accel launch --nproc_per_node 2 ddp.py

--raise_on, --hang_on and --lag_on put a bug into one rank, to show what accel then reports.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--checkpoint", type=Path, help="save to this file, and resume from it")
parser.add_argument("--raise_on", type=int, metavar="RANK", help="this rank raises in step 60")
parser.add_argument("--hang_on", type=int, metavar="RANK", help="this rank hangs in step 60")
parser.add_argument("--lag_on", type=int, metavar="RANK", help="this rank loads each batch slowly")
args = parser.parse_args()


def load_batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    # The first two bugs go away after a restart, as a passing fault of a disk would.
    if step == 60 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        if rank == args.raise_on:
            raise OSError("cannot read shard-0060.tar")
        if rank == args.hang_on:
            time.sleep(3600)
    if rank == args.lag_on:
        time.sleep(0.1)
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + rank)
    inputs = torch.randn(64, 8, generator=generator)
    return inputs, inputs.sum(1, keepdim=True).sin()


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU") != "true":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank = dist.get_rank()

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

    done = 0
    if args.checkpoint and args.checkpoint.exists():
        done, weights, moments = torch.load(args.checkpoint, map_location="cpu")
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        if rank == 0:
            print(f"resuming after step {done}")

    for step in range(done + 1, args.steps + 1):
        inputs, targets = load_batch(step, rank)
        loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 25 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
            if args.checkpoint:
                # A rename is atomic, so a kill during the save leaves the last checkpoint whole.
                partial = Path(f"{args.checkpoint}.partial")
                torch.save((step, network.state_dict(), optimizer.state_dict()), partial)
                partial.replace(args.checkpoint)

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
