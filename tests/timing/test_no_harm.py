"""The timing's wrappers change nothing that a program can rely on."""

import re

import pytest

from support.jobs import write

pytestmark = pytest.mark.torch

TRAINING = """\
import torch, torch.distributed as dist
from torch.distributed import all_reduce
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters())
def step(batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
step(torch.ones(4))
"""


def outputs(accel, code):
    """Returns what the program prints with the observer, and what it prints without."""
    write("t.py", TRAINING + code + "dist.destroy_process_group()\n")
    command = ["launch", "--quiet", "--cpu", "--num_processes", 2, "--checks", "off", "t.py"]
    results = [accel(*command, env={"ACCEL_OBSERVE": on}) for on in "10"]
    # torch's own log lines have the time in them.
    texts = [re.sub(r"(?m)^\[rank.*\n", "", each.stdout + each.stderr) for each in results]
    return [sorted(each.splitlines()) for each in texts]


def test_the_compiler_makes_the_same_graphs(accel):
    observed, plain = outputs(
        accel,
        """\
from torch._dynamo.testing import CompileCounter
counter = CompileCounter()
@torch.compile(backend=counter, fullgraph=True)
def mean(tensor):
    all_reduce(tensor)
    return tensor / 2
@torch.compile(backend=counter)
def epoch(batches):
    batch = next(batches).float().sin()
    model(batch).sum().backward()
    dist.barrier()
    torch.save(batch.cos(), f"batch{dist.get_rank()}")
batches = iter(torch.utils.data.DataLoader(range(400), 4))
for _ in range(20):
    mean(torch.ones(1))
    epoch(batches)
    step(torch.ones(4))
print(counter.frame_count, counter.op_count, model.module.weight.tolist())
""",
    )
    assert observed == plain and len(plain) == 2


def test_errors_random_numbers_hooks_and_subclasses_are_as_without_the_observer(accel):
    observed, plain = outputs(
        accel,
        """\
import pickle, random, traceback
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
random.seed(0)
model.register_comm_hook(None, allreduce_hook)
for _ in range(200):
    step(torch.rand(4))
print(random.random(), model.module.weight.tolist())
print(pickle.loads(pickle.dumps(torch.save)) is torch.save)
class Work(dist.Work):
    def wait(self, *timeout):
        return super().wait(*timeout)
class Finished(dist.Work):
    def wait(self, *_): return "own"
print(Finished().wait())
for mistake in (lambda: all_reduce(3), lambda: torch.save(step, "/"), lambda: Work().wait("x"),
                lambda: torch.ones(()).backward()):
    try:
        mistake()
    except Exception as error:
        print([each.name for each in traceback.extract_tb(error.__traceback__)])
""",
    )
    assert observed == plain and len(plain) == 14
