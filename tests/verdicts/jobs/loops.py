"""A few steps of training in each framework. Slow imports come before the process group."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 8


class Samples(Dataset):
    def __init__(self, job):
        self.job = job

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        self.job.reach("sample", index)
        return torch.randn(8, 16)


def network(job):
    choose_gpu(job)
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 10)).to(job.device)


def seed(job):
    torch.manual_seed(100 * job.step + job.rank)


def weights_of(job):
    """The sum of each parameter, or of this rank's shard of it."""
    weights = [each.detach() for each in job.model.parameters()] if job.model else []
    return str([getattr(each, "to_local", each.clone)().sum().item() for each in weights])


def choose_gpu(job):
    if job.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def require_one_context(job):
    """A CUDA context on another rank's GPU would take hundreds of megabytes there."""
    if job.device == "cuda" and torch.cuda.is_initialized():
        used = filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count()))
        assert list(used) == [torch.cuda.current_device()]


def connect(job):
    choose_gpu(job)
    dist.init_process_group("gloo" if job.device == "cpu" else "nccl", timeout=job.timeout)
    assert dist.get_world_size() == job.world


def batches(job):
    loader = DataLoader(Samples(job), batch_size=None, num_workers=int(job.has("sample")))
    for step, batch in enumerate(loader):
        job.reach("step", step)
        yield batch.to(job.device)


def descend(job, optimizer, backward=torch.Tensor.backward):
    for batch in batches(job):
        optimizer.zero_grad()
        backward(job.model(batch).square().mean())
        optimizer.step()


def by_hand(job):
    """Needs no part of torch that is slow to import."""
    connect(job)
    job.model = network(job)
    for batch in batches(job):
        loss = job.model(batch).square().mean()
        for weight in job.model.parameters():
            (gradient,) = torch.autograd.grad(loss, weight, retain_graph=True)
            dist.all_reduce(gradient)
            weight.data -= 0.01 * gradient


def prepare_ddp(job):
    model = network(job)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    connect(job)
    job.model = nn.parallel.DistributedDataParallel(model)
    return optimizer


def ddp(job):
    descend(job, prepare_ddp(job))


def uneven_epoch(job):
    for _ in range(job.step if job.at_fault else STEPS):
        job.model(job.ones(8, 16)).sum().backward()


def fsdp2(job):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    job.model = network(job)
    torch.optim.SGD(job.model.parameters())  # The first optimizer imports torch._dynamo.
    connect(job)
    mesh = init_device_mesh(job.device, (job.world,))
    for module in (job.model[0], job.model[2], job.model):
        fully_shard(module, mesh=mesh)
    descend(job, torch.optim.SGD(job.model.parameters(), lr=0.01))


def mesh(job):
    """Tensor parallelism within pairs of ranks, and FSDP2 across the pairs."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    job.model = network(job)
    torch.optim.SGD(job.model.parameters())
    connect(job)
    grid = init_device_mesh(job.device, (job.world // 2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    fully_shard(parallel.parallelize_module(job.model, grid["tensor"], plan), mesh=grid["data"])
    descend(job, torch.optim.SGD(job.model.parameters(), lr=0.01))


def pipeline(job):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    choose_gpu(job)
    job.model = nn.Linear(16, 16, device=job.device)
    optimizer = torch.optim.SGD(job.model.parameters(), lr=0.01)
    connect(job)
    stage = PipelineStage(job.model, job.rank, job.world, job.model.weight.device)
    schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=nn.functional.mse_loss)
    for batch in batches(job):
        optimizer.zero_grad()
        schedule.step(*[batch] * stage.is_first, target=batch if stage.is_last else None)
        optimizer.step()


def accelerate(job):
    from accelerate import Accelerator

    model = network(job)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    job.driver = Accelerator(cpu=job.device == "cpu")
    assert job.driver.num_processes == job.world
    job.model, optimizer = job.driver.prepare(model, optimizer)
    descend(job, optimizer, job.driver.backward)


def trainer(job):
    from transformers import (
        BertConfig,
        BertForSequenceClassification,
        Trainer,
        TrainerCallback,
        TrainingArguments,
    )

    class EachStep(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            job.reach("step", state.global_step)

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = BertConfig(vocab_size=32, num_hidden_layers=2, **sizes)
    job.model = BertForSequenceClassification(config)
    texts = [{"input_ids": [1, 2, 3, 4 + i % 2], "label": i % 2} for i in range(64)]
    arguments = TrainingArguments(
        "out",
        use_cpu=job.device == "cpu",
        max_steps=STEPS,
        per_device_train_batch_size=2,
        save_strategy="no",
    )
    assert arguments.world_size == job.world
    job.driver = Trainer(
        job.model, arguments, train_dataset=texts, eval_dataset=texts, callbacks=[EachStep()]
    )
    job.driver.train()


LOOPS = (by_hand, ddp, fsdp2, mesh, pipeline, accelerate, trainer)
FRAMEWORKS = {loop.__name__: loop for loop in LOOPS}


def train(job):
    job.reach("init")
    FRAMEWORKS[job.framework](job)
    job.reach("end")
    dist.destroy_process_group()
