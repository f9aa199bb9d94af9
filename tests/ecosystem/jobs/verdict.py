"""What every job must show at its end."""

import torch
import torch.distributed as dist


def regression(samples=256):
    inputs = torch.randn(samples, 4, generator=torch.Generator().manual_seed(0))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))


def loss_of(model):
    inputs, targets = regression().tensors
    return torch.nn.functional.mse_loss(model(inputs), targets).item()


def declare(model, before, after):
    """Two ranks have halved the loss, and hold the same weights."""
    assert dist.get_world_size() == 2
    assert after < before / 2, (before, after)
    sums = [None, None]
    dist.all_gather_object(sums, [weight.sum().item() for weight in model.parameters()])
    assert sums[0] == sums[1]
    print(f"\nlearned: rank {dist.get_rank()} of {dist.get_world_size()}")
