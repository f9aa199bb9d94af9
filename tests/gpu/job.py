"""The Python jobs of scripts/check-gpu: job.py MODE. They run on the CPU where accel says so."""

import os
import sys
import time

import torch
import torch.distributed as dist


def device() -> torch.device:
    on_cpu = os.environ.get("ACCELERATE_USE_CPU") == "true"
    return torch.device("cpu" if on_cpu else f"cuda:{os.environ.get('LOCAL_RANK', 0)}")


def count_ranks() -> int:
    if os.environ.get("SHARE_GPU"):
        os.environ["NCCL_HOSTID"] = "host-" + os.environ["RANK"]
    if device().type == "cuda":
        torch.cuda.set_device(device())
    dist.init_process_group("gloo" if device().type == "cpu" else "nccl")
    ones = torch.ones(1, device=device())
    dist.all_reduce(ones)
    return int(ones.item())


def count_and_leave() -> int:
    ranks = count_ranks()
    dist.destroy_process_group()
    return ranks


def load_batch() -> None:
    time.sleep(600)


def hang(mode: str) -> None:
    count_ranks()
    loss = torch.ones(8, device=device())
    if dist.get_rank() == 1:
        load_batch() if mode == "absent" else dist.broadcast(loss, 0)
    dist.all_reduce(loss)
    loss.sum().item()
    time.sleep(600)


def from_notebook(flags: list[str]) -> None:
    from accel_launch import notebook_launcher  # type: ignore[import-not-found]

    if "--cpu" not in flags:
        torch.ones(1, device="cuda").item()
    ranks = int(flags[1])
    switches = {flag[2:]: True for flag in flags[2:]}
    print(notebook_launcher(count_and_leave, nproc_per_node=ranks, **switches) == [ranks] * ranks)


def occupy() -> None:
    held = torch.empty(torch.cuda.mem_get_info()[1] * 3 // 10, dtype=torch.uint8, device="cuda")
    print("holding", len(held), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["count"]:
            forked = "_accel_template" in sys.modules
            os.write(1, f"{count_and_leave()} {'forked' if forked else 'executed'}\n".encode())
        case ["absent" | "different" as mode]:
            hang(mode)
        case ["notebook", *flags]:
            from_notebook(flags)
        case ["occupy"]:
            occupy()
