"""A small DDP training for the tests of `accel profile`. Its one argument is a JSON of settings.

Each rank writes the file `readyRANK` after its third step. The job ends at the first step after the
file `stop` appears, or after `steps` steps, and prints its step and a digest of its weights.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

SETTINGS = json.loads(sys.argv[1])
RANK = int(os.environ["RANK"])


def decode(index):
    if delay := SETTINGS.get("decode"):
        time.sleep(delay)
    return torch.full([8], index / 16)


def log_slowly():
    time.sleep(0.02)


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return decode(index)


def is_over(step):
    flag = torch.tensor(int(step == SETTINGS.get("steps") or Path("stop").exists()))
    dist.all_reduce(flag)
    return flag.item() > 0


def train(model, optimizer, loader):
    step = 0
    while True:
        for batch in loader:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            # This collective is still in flight when the profiler starts or stops.
            logging = dist.all_reduce(torch.ones(1), async_op=True)
            optimizer.step()
            logging.wait()
            step += 1
            if SETTINGS.get("slow_rank") == RANK:
                log_slowly()
            if step == 3:
                Path(f"ready{RANK}").write_text(str(os.getpid()))
            if is_over(step):
                return step


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(RANK)
    loader = torch.utils.data.DataLoader(Data(), 2, shuffle=True, **SETTINGS.get("loader", {}))
    step = train(model, optimizer, loader)
    weights = repr([each.tolist() for each in model.parameters()]).encode()
    print(json.dumps({"step": step, "weights": hashlib.sha256(weights).hexdigest()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
