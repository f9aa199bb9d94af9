"""Writes the objects of a hand-written loop with torch.distributed.checkpoint, and reads them back.

Sharded tensors are resharded when they are read, so the number of ranks may change in between.
"""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

from . import gpu, ranks, weights

# The key of everything that is small and is not sharded, which is kept as one torch.save.
_REST = "_rest"


class LoopState:
    def __init__(self, objects: dict[str, Any]) -> None:
        self.models = {k: v for k, v in objects.items() if isinstance(v, torch.nn.Module)}
        self.optimizers = {
            name: getattr(each, "optimizer", each)  # accelerate wraps the optimizer.
            for name, each in objects.items()
            if isinstance(each, torch.optim.Optimizer)
        }
        self._others = {
            k: v for k, v in objects.items() if k not in self.models and k not in self.optimizers
        }
        self._loaded: dict[str, Any] = {}

    def snapshot(self) -> dict[str, Any]:
        """Returns what a script may change between two updates, such as a scheduler's state."""
        others = {k: v if isinstance(v, dict) else v.state_dict() for k, v in self._others.items()}
        groups = {
            name: [{k: v for k, v in group.items() if k != "params"} for group in each.param_groups]
            for name, each in self.optimizers.items()
        }
        return {"others": _copy_containers(others), "groups": groups}

    def save(self, path: Path, snapshot: dict[str, Any], alone: bool) -> None:
        tensors: dict[str, Any] = {k: get_model_state_dict(v) for k, v in self.models.items()}
        scalars: dict[str, Any] = {}
        for name, optimizer in self.optimizers.items():
            # torch's get_optimizer_state_dict would make an optimizer without state take a step.
            scalars[name] = {}
            for index, parameter in enumerate(weights.parameters_of([optimizer])):
                state = optimizer.state.get(parameter, {})
                scalars[name][index] = {
                    k: None if torch.is_tensor(v) else v for k, v in state.items()
                }
                tensors.update(
                    {f"{name}.{index}.{k}": v for k, v in state.items() if torch.is_tensor(v)}
                )
        rest = io.BytesIO()
        torch.save({**snapshot, "scalars": scalars}, rest)
        with gpu.selected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            dcp.save(  # type: ignore[attr-defined]
                {**tensors, _REST: rest.getvalue()},
                checkpoint_id=path,
                planner=dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True),  # type: ignore[attr-defined]
                no_dist=alone or ranks.world_size() == 1,
            )

    def load(self, path: Path) -> None:
        rest = torch.load(io.BytesIO(_read({_REST: b""}, path)[_REST]), weights_only=False)
        saved = dcp.FileSystemReader(path).read_metadata().state_dict_metadata  # type: ignore[attr-defined]
        tensors: dict[str, Any] = {k: get_model_state_dict(v) for k, v in self.models.items()}
        states: dict[str, dict[int, dict[str, Any]]] = {}
        for name, optimizer in self.optimizers.items():
            states[name] = {}
            for index, parameter in enumerate(weights.parameters_of([optimizer])):
                for key, value in rest["scalars"][name][index].items():
                    stored = saved.get(f"{name}.{index}.{key}")
                    if isinstance(stored, TensorStorageMetadata):
                        value = tensors[f"{name}.{index}.{key}"] = _empty(stored, parameter)
                    states[name].setdefault(index, {})[key] = value
        _read(tensors, path)
        for name, model in self.models.items():
            set_model_state_dict(model, tensors[name])
        for name, optimizer in self.optimizers.items():
            groups = optimizer.state_dict()["param_groups"]
            optimizer.load_state_dict({"state": states[name], "param_groups": groups})
        self._loaded = rest
        self.restore_snapshot()

    def restore_snapshot(self) -> None:
        """Gives the objects what `snapshot` held in the checkpoint that was loaded last."""
        snapshot = _copy_containers(self._loaded)
        for name, optimizer in self.optimizers.items():
            for group, saved in zip(optimizer.param_groups, snapshot["groups"][name]):  # noqa: B905
                group.update(saved)
        for name, each in self._others.items():
            restore = each.update if isinstance(each, dict) else each.load_state_dict
            restore(snapshot["others"][name])

    def weight_versions(self) -> object:
        """Returns a value that changes when the script writes to the weights or an optimizer."""
        optimizers = list(self.optimizers.values())
        versions = [each._version for each in weights.parameters_of(optimizers)]
        sample = weights.sample(weights.groups_of(optimizers))
        return versions, sample, [len(each.state) for each in optimizers]


def _read(into: dict[str, Any], path: Path) -> dict[str, Any]:
    with gpu.selected(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        dcp.load(into, checkpoint_id=path)  # type: ignore[attr-defined]
    return into


def _empty(stored: TensorStorageMetadata, parameter: torch.Tensor) -> torch.Tensor:
    """Returns a tensor to read an optimizer's value into, sharded as its parameter if it fits."""
    dtype = stored.properties.dtype
    if stored.size == parameter.shape and parameter.ndim > 0:
        return torch.empty_like(parameter, dtype=dtype)
    return torch.empty(stored.size, dtype=dtype)


def _copy_containers(value: Any) -> Any:
    """Copies the dicts and lists in `value`, and shares the rest, which may be large tensors."""
    if type(value) is dict:
        return {key: _copy_containers(each) for key, each in value.items()}
    return [_copy_containers(each) for each in value] if type(value) is list else value
