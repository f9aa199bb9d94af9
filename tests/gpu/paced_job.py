"""Endless steps of a known length on the GPU, of which rank 1 loses a known part on its CPU."""

import argparse
import itertools
import os
import time

import torch
import torch.distributed as dist

BUCKETS = 4


def wait_for_data(seconds: float) -> None:
    time.sleep(seconds)


def compute_in_python(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def compute_in_native_code(seconds: float) -> None:
    """Like CUDA's waits, this uses a whole core and does not hold the GIL."""
    end, matrix = time.monotonic() + seconds, torch.ones(384, 384)
    while time.monotonic() < end:
        torch.mm(matrix, matrix)


def look_at(loss: torch.Tensor, step: int) -> object:
    """Ways in which a script waits for its GPU without saying so."""
    if step % 3 == 0:
        return "%.3f" % loss  # noqa: UP031
    if step % 3 == 1:
        return max(0.0, loss)
    return "better" if loss < 1 else "worse"


def cycles_a_second() -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):  # The first launch also loads the kernel.
        start.record()
        torch.cuda._sleep(10**8)
        end.record()
    end.synchronize()
    return float(10**11 / start.elapsed_time(end))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--ring", action="store_true", help="also send and receive in each step")
    parser.add_argument("function", help="where rank 1 loses its time")
    parser.add_argument("step", type=float, help="seconds for a whole step")
    parser.add_argument("late", type=float, help="how many of those rank 1 loses")
    options = parser.parse_args()

    rank = int(os.environ["RANK"])
    if "SHARE_GPU" in os.environ:  # machine.py says why.
        os.environ["NCCL_HOSTID"] = f"host-{rank}"
    torch.set_num_threads(1)
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    cycles = round(cycles_a_second() * (options.step - options.late) / BUCKETS)
    dist.init_process_group("nccl")
    gradient, inbox = torch.ones(8, device="cuda"), torch.ones(8, device="cuda")
    for step in itertools.count():
        globals()[options.function](options.late * rank)
        for _ in range(BUCKETS):
            torch.cuda._sleep(cycles)
            dist.all_reduce(gradient)
            if options.ring:
                send = dist.P2POp(dist.isend, gradient, 1 - rank)
                for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, inbox, 1 - rank)]):
                    work.wait()
        look_at(gradient[0], step) if rank == 0 else gradient[0].item()


if __name__ == "__main__":
    main()
