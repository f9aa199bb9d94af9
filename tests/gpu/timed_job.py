"""Endless steps that take 100 ms on the GPU, with one more cost that the argument names."""

import os
import sys
import time

import torch
import torch.distributed as dist
from paced_job import cycles_a_second  # type: ignore[import-not-found]
from torch.distributed.fsdp import fully_shard

MODE, RANK = sys.argv[1], int(os.environ["RANK"])


class Samples(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.05 if MODE.endswith("data") else 0)
        return torch.full((8,), float(index))


class Model(torch.nn.Module):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
        self.cycles = round(cycles_a_second() * seconds)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        torch.cuda._sleep(self.cycles)
        loss: torch.Tensor = self.layer(inputs).sum()
        return loss


def log() -> None:
    time.sleep(0.05 if MODE.endswith("logging") else 0)


def main() -> None:
    if "SHARE_GPU" in os.environ:  # machine.py says why.
        os.environ["NCCL_HOSTID"] = f"host-{RANK}"
    torch.set_num_threads(1)
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    model: torch.nn.Module = Model(0.15 if MODE.startswith("slow") and RANK == 1 else 0.1).cuda()
    dist.init_process_group("nccl")
    if MODE == "slow_under_fsdp":
        fully_shard(model)
    elif MODE != "slow_by_hand":
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for batch in torch.utils.data.DataLoader(Samples()):
        if not MODE.startswith("exposed"):
            torch.cuda.synchronize()  # The last step's kernels have run beside the CPU's work.
        optimizer.zero_grad()
        model(batch.cuda()).backward()
        if MODE == "slow_by_hand":
            for parameter in model.parameters():
                assert parameter.grad is not None
                dist.all_reduce(parameter.grad)
        optimizer.step()
        if MODE.startswith("exposed"):
            torch.cuda.synchronize()  # The GPU is idle during the CPU's work.
        log()


main()
