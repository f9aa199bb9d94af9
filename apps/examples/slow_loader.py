"""Trains a small network on data that is slow to load, to show where accel sees the time go.

accel launch --cpu --nproc_per_node 2 slow_loader.py --workers 1
"""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, default=1, help="the DataLoader's num_workers")
args = parser.parse_args()


class Images(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = download(index)
        return image, image.sum(0, keepdim=True).sin()


def download(index: int) -> torch.Tensor:
    time.sleep(0.01)  # This stands for a slow file server.
    return torch.randn(8, generator=torch.Generator().manual_seed(index))


def main() -> None:
    dist.init_process_group("gloo")
    images = Images()
    loader = DataLoader(images, 16, sampler=DistributedSampler(images), num_workers=args.workers)
    network = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for inputs, targets in loader:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
