"""Fits inside fastai's distrib_ctx, which moves its indices to a GPU whatever the device."""

import sys

import fastai.callback.schedule
import fastai.distributed
import torch
from fastai.basics import DataLoaders, Learner, MSELossFlat
from verdict import declare, loss_of, regression


def make_learner():
    data = list(regression())
    loaders = DataLoaders.from_dsets(data[:192], data[192:], bs=16, num_workers=0, device="cpu")
    return Learner(loaders, torch.nn.Sequential(torch.nn.Linear(4, 1)), loss_func=MSELossFlat())


def fit(learn, no_cuda):
    if no_cuda:
        torch.Tensor.cuda = lambda tensor: tensor
    before = loss_of(learn.model)
    with learn.distrib_ctx():
        assert fastai.torch_core.num_distrib() == 2
        learn.fit_one_cycle(4, 0.3)
    declare(learn.model, before, loss_of(learn.model))


if __name__ == "__main__":
    fit(make_learner(), "--no-cuda" in sys.argv)
