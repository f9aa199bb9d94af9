"""Trains on the GPU until the file in its second argument appears, and says when it has begun.

With "graphs", each step also captures and replays a CUDA graph with an optimizer's step in it. The
profiler is then offered a start or a stop in the middle of a capture.
"""

import itertools
import os
import sys

import torch
import torch.distributed as dist


def main(mode: str, stop_file: str) -> None:
    if "SHARE_GPU" in os.environ:  # machine.py says why.
        os.environ["NCCL_HOSTID"] = f"host-{os.environ['RANK']}"
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    weight = torch.nn.Parameter(torch.ones(256, 256, device="cuda"))
    optimizer = torch.optim.SGD([weight], lr=1e-6)
    for step in itertools.count():
        optimizer.zero_grad()
        torch.autograd.backward((weight * weight).sum())
        assert weight.grad is not None
        dist.all_reduce(weight.grad)
        if mode == "graphs":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                optimizer.step()
            graph.replay()
        optimizer.step()
        if step == 2:
            print("training", flush=True)
        is_over = torch.tensor([float(os.path.exists(stop_file))]).cuda()
        dist.all_reduce(is_over)
        if is_over.item():
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
