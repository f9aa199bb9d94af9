"""A hand-written loop with DistributedDataParallel. planted.py describes its argument."""

import itertools
import time

import planted
import torch
import torch.distributed as dist
from planted import KIND, RANK


class SlowToWrite:
    def __reduce__(self):
        planted.write_to_slow_disk()
        return dict, ()


def get_batch():
    time.sleep(0.05)
    return {"inputs": torch.randn(planted.BATCH, planted.WIDTH)}


def batches():
    loader = planted.loader(sampler=torch.utils.data.DistributedSampler(planted.Samples()))
    for epoch in itertools.count():
        loader.sampler.set_epoch(epoch)
        yield from iter(get_batch, None) if KIND == "own_loader" else loader


def evaluate(model, batch):
    with torch.no_grad():
        for _ in range(10):
            model(**batch)


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(planted.Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    predictions = torch.zeros(25_000_000 if KIND == "large_metric" else 0)
    for step, batch in enumerate(batches(), 1):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
        planted.note_step()
        if KIND == "slow_logging":
            planted.upload_metrics()
        if KIND == "large_metric":
            dist.all_reduce(predictions)
        if KIND == "slow_save" and step % 15 == 0 and RANK == 0:
            torch.save([model.state_dict(), SlowToWrite()], "last.pt")
        if KIND == "frequent_evaluation" and step % 10 == 0:
            evaluate(model.module, batch)


main()
