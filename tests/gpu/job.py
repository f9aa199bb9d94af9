"""The Python jobs of checks.py: job.py MODE. They run on the CPU where accel says so."""

import importlib
import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def share_gpu() -> None:
    if "SHARE_GPU" in os.environ:  # machine.py says why.
        os.environ["NCCL_HOSTID"] = "host-" + os.environ["RANK"]


def prepare_rank() -> torch.device:
    share_gpu()
    if os.environ.get("ACCELERATE_USE_CPU") == "true":
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda")


def say(*words: object) -> None:
    os.write(1, " ".join(map(str, [*words, "\n"])).encode())


def count_ranks() -> int:
    device = prepare_rank()
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl")
    ones = torch.ones(1).to(device)
    dist.all_reduce(ones)
    ranks = int(ones.item())
    if "FAIL_ONCE" in os.environ and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        assert dist.get_rank() != ranks - 1, "the first attempt fails"
        dist.barrier()
    dist.destroy_process_group()
    return ranks


def from_notebook(module: str, flags: list[str]) -> None:
    """As a cell would, it touches CUDA and then calls that module's notebook_launcher."""
    launch = importlib.import_module(module).notebook_launcher
    if "--cpu" not in flags:
        torch.ones(1, device="cuda").item()
    ranks = int(flags[1])
    if module == "accelerate":
        launch(count_ranks, num_processes=ranks)
    else:
        switches = {flag[2:]: True for flag in flags[2:]}
        say("counted", launch(count_ranks, nproc_per_node=ranks, **switches))


def say_what_was_learned(model: torch.nn.Module) -> None:
    """The data follow y = 3x. With ranks that are not connected, it would be 2x or 4x."""
    (weight,) = model.parameters()
    say(f"learned {weight.item():.1f} on {weight.device.type} over {dist.get_backend()}")


class Line(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slope = torch.nn.Linear(1, 1, bias=False)

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.mse_loss(self.slope(x), labels)}


POINTS = [{"x": torch.ones(1), "labels": torch.tensor([y])} for y in (2.0, 4.0)]


def with_accelerate() -> None:
    accelerator = importlib.import_module("accelerate").Accelerator()
    model = Line()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    loader = torch.utils.data.DataLoader(POINTS)  # type: ignore[arg-type, var-annotated]
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for _ in range(20):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
    say_what_was_learned(model)
    accelerator.end_training()


def with_trainer() -> None:
    transformers = importlib.import_module("transformers")
    arguments = transformers.TrainingArguments(
        "out",
        optim="sgd",
        learning_rate=0.25,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        max_steps=20,
        per_device_train_batch_size=1,
        save_steps=10,
    )
    trainer = transformers.Trainer(Line(), arguments, train_dataset=POINTS)
    trainer.train()
    say_what_was_learned(trainer.model)
    dist.destroy_process_group()


def with_checkpointer() -> None:
    """As many scripts do, it moves its model to the rank's GPU and never calls set_device."""
    share_gpu()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(Line().to(device), [device])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    generator = torch.cuda.default_generators[device.index]
    checkpointer = importlib.import_module("accel_launch").Checkpointer(
        "out", model=model, optimizer=optimizer
    )
    stops = "STOP_ONCE" in os.environ and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    for step in checkpointer.steps(20):
        # The stand-in draws no numbers from a GPU's generator, so the seed stands for its state.
        generator.manual_seed(generator.initial_seed() + 1)
        x = torch.tensor([float(generator.initial_seed())]).to(device)
        optimizer.zero_grad()
        model(x, 3 * x)["loss"].backward()
        optimizer.step()
        if stops and step == 3 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2 * stops)
    assert torch.cuda.current_device() == 0, "accel has changed the script's current GPU"
    say("result:", dist.get_rank(), generator.initial_seed(), model.module.slope.weight.item())
    dist.destroy_process_group()


def occupy() -> None:
    held = torch.empty(torch.cuda.mem_get_info()[1] * 3 // 10, dtype=torch.uint8, device="cuda")
    print("holding", len(held), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["count"]:
            say(count_ranks(), "forked" if "_accel_fork_server" in sys.modules else "executed")
        case ["notebook", module, *flags]:
            from_notebook(module, flags)
        case ["accelerate"]:
            prepare_rank()
            with_accelerate()
        case ["trainer"]:
            prepare_rank()
            with_trainer()
        case ["checkpointer"]:
            with_checkpointer()
        case ["occupy"]:
            occupy()
