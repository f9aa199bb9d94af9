"""A hand-written DDP loop that accel can save and resume, through accel_launch.Checkpointer.

accel launch --nproc_per_node 2 --max_restarts 3 own_loop.py --kill 0
"""

import argparse
import os
import signal

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from accel_launch import Checkpointer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kill", type=int, metavar="RANK", help="this rank dies once, after step 100")
args = parser.parse_args()


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU") != "true":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    dies = dist.get_rank() == args.kill and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"

    torch.manual_seed(0)
    samples = torch.randn(8192, 8)
    data = TensorDataset(samples, samples.sum(1, keepdim=True).sin())
    sampler: DistributedSampler[int] = DistributedSampler(data)
    loader = DataLoader(data, batch_size=64, sampler=sampler)
    network = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

    checkpointer = Checkpointer("checkpoints", model=model, optimizer=optimizer)
    for epoch in checkpointer.epochs(3):
        sampler.set_epoch(epoch)
        for _, (inputs, targets) in checkpointer.enumerate(loader):
            if dies and checkpointer.step == 100:
                os.kill(os.getpid(), signal.SIGKILL)
            loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
