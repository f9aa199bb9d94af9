"""Bugs and habits that only a job on GPUs can have."""

import io
import os
import threading
import time
from datetime import timedelta

import loops
import torch
import torch.distributed as dist
from failures import download_dataset
from hangs import keep_logging, read_shard
from job import FOREVER, HANG_TIMEOUT, LONG, at


def compute_for(seconds):
    """Launches a kernel that takes this long at 1 GHz. Most GPUs need a little over half of it."""
    torch.cuda._sleep(round(seconds * 1e9))


def pass_around_the_ring(job):
    after, before = (job.rank + 1) % job.world, (job.rank - 1) % job.world
    pair = [dist.P2POp(dist.isend, job.ones(8), after), dist.P2POp(dist.irecv, job.ones(8), before)]
    for work in dist.batch_isend_irecv(pair):
        work.wait()


def capture_a_step(job):
    loss, graph = job.ones(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compute_for(0.05)
        dist.all_reduce(loss)
    return graph, loss


def capture_a_coalesced_gather(job):
    """torch never retires the record of this collective."""
    share, whole, graph = job.ones(8), job.ones(8 * job.world), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.group.WORLD.allgather_into_tensor_coalesced([whole], [share]).wait()
    graph.tensors = share, whole
    return graph


def reduce_without_the_culprit(job):
    if job.at_fault:
        read_shard()
    dist.all_reduce(loss := job.ones(4))
    loss[0].item()


# Hangs.


@at("script", everywhere=True)
def absent_from_the_first_collective(job):
    loops.connect(job)
    reduce_without_the_culprit(job)


@at("step", everywhere=True)
def absent_after_a_ring(job):
    pass_around_the_ring(job)
    reduce_without_the_culprit(job)


@at("step", everywhere=True)
def absent_from_a_ring(job):
    pass_around_the_ring(job)
    if job.at_fault:
        read_shard()
    pass_around_the_ring(job)


@at("script", everywhere=True)
def absent_after_six_collectives(job):
    loops.connect(job)
    for _ in range(6):
        dist.broadcast(job.ones(2), 0)
    reduce_without_the_culprit(job)


@at("step", everywhere=True)
def absent_from_a_new_group(job):
    """DTensor uses its groups through such functional collectives."""
    group = dist.new_group(list(range(job.world)))
    if job.at_fault:
        read_shard()
    torch.ops._c10d_functional.all_reduce(job.ones(4), "sum", group.group_name)


@at("step", everywhere=True)
def absent_after_a_capture(job):
    for graph in capture_a_step(job)[0], capture_a_coalesced_gather(job):
        graph.replay()
    reduce_without_the_culprit(job)


@at("step", everywhere=True)
def absent_from_a_replay(job):
    graph, loss = capture_a_step(job)
    graph.replay()
    threading.Thread(target=keep_logging, daemon=True).start()
    if job.at_fault:
        read_shard()
    graph.replay()
    loss.item()


@at("step", everywhere=True)
def others_fill_their_launch_queue(job):
    if job.at_fault:
        read_shard()
    dist.all_reduce(gradient := job.ones(4))
    while True:
        gradient.mul_(0.5)


@at("step", everywhere=True)
def groups_in_another_order(job):
    groups, gradient = [dist.new_group(), dist.new_group()], job.ones(4)
    for group in groups + (groups[::-1] if job.at_fault else groups):
        dist.all_reduce(gradient, group=group)
    torch.cuda.synchronize()


@at("step", everywhere=True)
def saves_behind_a_stuck_collective(job):
    if job.at_fault:
        read_shard()
    dist.all_reduce(weight := job.ones(4))
    torch.save(weight, io.BytesIO())


@at("step", everywhere=True)
def others_poll_for_cpu_work(job):
    torch.cuda.synchronize()
    if job.at_fault:
        torch.futures.Future().wait()
    time.sleep(FOREVER)


@at("step", everywhere=True)
def endless_kernel(job):
    if job.at_fault:
        compute_for(FOREVER)
    dist.all_reduce(job.ones(4))


# Failures.


@at("step", everywhere=True)
def watchdog_finds_a_mismatch(job):
    hasty = dist.new_group(timeout=timedelta(seconds=HANG_TIMEOUT + 1))
    dist.barrier(hasty)
    dist.all_reduce(job.ones(5 if job.at_fault else 8, 1000), group=hasty)
    torch.cuda.synchronize()
    time.sleep(FOREVER)


@at("step", everywhere=True)
def watchdog_finds_all_inside(job):
    """The rank that torch happens to abort first is no more at fault than the others."""
    hasty = dist.new_group(timeout=timedelta(seconds=HANG_TIMEOUT + 1))
    dist.barrier(hasty)
    if job.at_fault:
        compute_for(FOREVER)
    dist.all_reduce(job.ones(8), group=hasty)
    torch.cuda.synchronize()
    time.sleep(FOREVER)


@at("script", everywhere=True)
def watchdog_finds_an_absence(job):
    job.timeout = timedelta(seconds=LONG + HANG_TIMEOUT)
    loops.connect(job)
    for step in range(FOREVER):
        if job.at_fault and step == job.step:
            download_dataset()
        dist.all_reduce(loss := job.ones(1))
        loss.item()


@at("step")
def gpu_memory_runs_out(job):
    job.ones(1 << 40)


@at("step")
def device_side_assert(job):
    torch._assert_async(torch.tensor(False).to(job.device))
    torch.cuda.synchronize()


@at("sample")
def cuda_in_a_loader_worker(job):
    job.ones(1)


@at("step")
def no_such_gpu(job):
    torch.cuda.set_device(torch.cuda.device_count())


@at("script", everywhere=True)
def model_on_gpu_zero(job):
    job.model = torch.nn.Linear(16, 10).to("cuda:0")
    dist.init_process_group("nccl")
    torch.nn.parallel.DistributedDataParallel(job.model)(job.ones(8, 16)).sum().backward()
    dist.destroy_process_group()


@at("step", everywhere=True)
def mask_on_gpu_zero(job):
    job.ones(8).mul_(torch.ones(8, device="cuda:0"))


# Healthy jobs.


@at("step", everywhere=True)
def replays_a_graph(job):
    graph, loss = capture_a_step(job)
    for _ in range(20 * LONG):
        graph.replay()
        loss.item()


@at("step", everywhere=True)
def captures_slowly(job):
    graphs = capture_a_coalesced_gather(job), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graphs[1]):
        compute_for(0.01)
        time.sleep(LONG)
    for graph in graphs:
        graph.replay()
    torch.cuda.synchronize()


@at("step", everywhere=True)
def captures_beside_a_collective(job):
    """One rank is late, so that the others' collective stays pending during their captures."""
    if job.at_fault:
        time.sleep(LONG)
    work = dist.all_reduce(job.ones(8), async_op=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        compute_for(0.01)
        time.sleep(0 if job.at_fault else LONG - 1)
        graph.capture_end()
    work.wait()


@at("step", everywhere=True)
def runs_far_ahead_of_the_gpu(job):
    gradient = job.ones(8)
    for _ in range(4 * LONG):
        compute_for(0.3)
        dist.all_reduce(gradient)
    torch.cuda.synchronize()


@at("step", everywhere=True)
def exchanges_in_a_ring(job):
    for _ in range(20 * LONG):
        compute_for(0.05)
        pass_around_the_ring(job)
        torch.cuda.synchronize()


@at("script", everywhere=True)
def poses_as_rocm(job):
    """On ROCm, each dump of the older NCCL backend's recorder calls a function that can hang."""
    c10d = torch._C._distributed_c10d
    c10d._dump_nccl_trace = c10d._dump_nccl_trace_json = lambda *_: os.abort()
    torch.version.hip = "7.0"
    loops.connect(job)
    for _ in range(3):
        time.sleep(job.at_fault)
        dist.all_reduce(job.ones(1))
        torch.cuda.synchronize()
    dist.destroy_process_group()


@at("step", everywhere=True)
def only_trains(job):
    assert dist.get_backend() == "nccl"
