"""Takes ZeRO stage 2 steps, with the optimizer's state split between the ranks."""

import deepspeed
import torch
from verdict import declare, loss_of, regression

model = torch.nn.Linear(4, 1)
before = loss_of(model)
engine, optimizer, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.1),
    training_data=regression(),
    config={"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}},
)
assert (engine.world_size, optimizer.partition_count) == (2, [2])
for inputs, targets in loader:
    engine.backward(torch.nn.functional.mse_loss(engine(inputs), targets))
    engine.step()
declare(model, before, loss_of(model))
