"""The two ranks of the observer's benchmarks: `start` or `step`."""

import os
import sys
import time

BEGAN = time.monotonic()
RANK = int(os.environ["RANK"])
STEPS = 4000


def wait_for_the_store() -> None:
    """Keeps a rank out of c10d's back-off, which would add some tenths of a second by chance."""
    import socket

    while True:
        try:
            socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"]))).close()
            return
        except ConnectionRefusedError:
            time.sleep(0.001)


def start() -> dict[str, float]:
    """Leaves out the bulk of `import torch`, whose time varies by more than the observer takes.

    The clock runs again when torch looks for plug-ins, near the end of its import. Rank 0 waits
    there until rank 1 is ready, so that only its own work is timed.
    """
    from importlib import metadata

    ready = f"ready.{os.getppid()}"
    entry_points, resumed = metadata.entry_points, []

    def resume_the_clock(**selection: str) -> object:
        if RANK == 0 and selection.get("group") == "torch.backends":
            while not os.path.exists(ready):
                time.sleep(0.01)
            os.remove(ready)
            resumed.append(time.monotonic())
        return entry_points(**selection)  # type: ignore[arg-type]

    metadata.entry_points = resume_the_clock  # type: ignore[assignment]
    import torch.distributed as dist

    if RANK == 1:
        open(ready, "x").close()
        wait_for_the_store()
    dist.init_process_group("gloo")
    return {"time": time.monotonic(), "left_out": resumed[0] - BEGAN} if RANK == 0 else {}


def step() -> dict[str, float]:
    """The mean over several seconds, since a median would hide a pause that comes once a second."""
    import torch
    import torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data, target = torch.randn(2, 32, 64)

    def mean_of(steps: int) -> float:
        began = time.perf_counter()
        for number in range(steps):
            # An all-reduce on every step would make it twice as long as is wanted.
            model.require_backward_grad_sync = number % 3 == 0
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.mse_loss(model(data), target))
            optimizer.step()
        return (time.perf_counter() - began) / steps

    for _ in range(2000):  # The Flight Recorder is slowest to read when it is full.
        dist.barrier()
    mean_of(100)
    return {"seconds": mean_of(STEPS)}


def main() -> None:
    record = {"start": start, "step": step}[sys.argv[1]]()
    import json

    import torch.distributed as dist

    assert dist.get_world_size() == 2
    if RANK == 0:
        print(json.dumps(record))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
