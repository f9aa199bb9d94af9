"""A training on one rank that does what its test says, in the file `phase`, at each step.

A phase is the name of a generator here. It yields None when it is ready to be profiled, and then
its results. The rank prints each.
"""

import sys
import time
from pathlib import Path

import torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
is_recorded = torch.autograd._profiler_enabled


def step(forward=model):
    optimizer.zero_grad()
    forward(torch.ones(8)).sum().backward()
    optimizer.step()


def step_until_recorded(forward=model):
    while not is_recorded():
        step(forward)


def step_through_recording(forward=model):
    step_until_recorded(forward)
    while is_recorded():
        step(forward)


def step_until_profiled():
    while not Path("profiled").exists():
        step()
        time.sleep(0.01)


def own_operators(profiler):
    torch.ones(3).cumsum(0)
    profiler.stop()
    return "aten::cumsum" in {event.name for event in profiler.events()}


def profiles_first():
    profiler = torch.profiler.profile()
    profiler.start()
    yield
    step_until_profiled()
    yield own_operators(profiler)


def profiles_meanwhile():
    yield
    step_until_recorded()
    step()
    profiler = torch.profiler.profile()
    profiler.start()
    step()
    yield own_operators(profiler)


def warms_up_meanwhile():
    profiler = torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1))
    profiler.start()
    yield
    step_until_profiled()
    profiler.step()
    yield own_operators(profiler)


def compiles():
    graphs = []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    update = torch.compile(optimizer.step, backend="eager")
    for _ in range(3):
        step(compiled)
        update()
    yield
    with torch._dynamo.config.patch(error_on_recompile=True):
        before = len(graphs)
        step_until_recorded(compiled)
        update()
        while is_recorded():  # No step comes, so the recording has to end in between.
            compiled(torch.ones(8))
            time.sleep(0.001)
    yield len(graphs) == before


def steps_quickly():
    yield
    step_through_recording()
    yield True


def stops_slowly():
    """Stands in for a trace so large that stopping the profiler outlasts --hang_timeout."""
    native = torch._C._autograd
    disable = native._disable_profiler
    native._disable_profiler = lambda: time.sleep(5) or disable()
    yield
    step_through_recording()
    yield True


def evaluates():
    yield
    step_until_recorded()
    matrix = torch.ones(200, 200)
    while is_recorded():
        matrix @ matrix
    yield True


def has_many_operators():
    yield
    step_until_recorded()
    number = torch.ones(1)
    for _ in range(230_000):
        number.add_(number)
    while is_recorded():
        step()
    yield True


def sleeps():
    yield
    step_until_recorded()
    yield "recording"
    while is_recorded():
        time.sleep(0.01)
    yield True


def exits():
    yield
    step_until_recorded()
    sys.exit(0)


def main():
    while True:
        step()
        time.sleep(0.01)
        if Path("phase").exists():
            phase = Path("phase").read_text()
            Path("phase").unlink()
            for result in globals()[phase]():
                print(result, flush=True)


main()
