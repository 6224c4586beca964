"""Tensors to and from safetensors, and whether they fit a model."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from . import processes, sharding
from .checkpoints import Files
from .errors import UserError

MODEL, EMA = "model.safetensors", "ema.safetensors"
OPTIMIZER, RECIPE = "optimizer.safetensors", "recipe.safetensors"


def to_files(name: str, tensors: Mapping[str, Tensor]) -> Files:
    """The file `name` with the whole tensors, and a shard of it with this process's rows of the sharded ones."""
    slices = sharding.slices(tensors)
    files = {name: to_bytes({key: tensor for key, tensor in tensors.items() if key not in slices})}
    return files | ({name.replace(".", f".shard-{processes.rank():05d}."): to_bytes(slices)} if slices else {})


def from_files(files: Files, name: str) -> dict[str, Tensor]:
    """The whole tensors, however many processes wrote them."""
    shards = [from_bytes(files[file]) for file in sorted(files) if file.startswith(f"{Path(name).stem}.shard-")]
    return from_bytes(files[name]) | {key: torch.cat([shard[key] for shard in shards]) for key in chain(*shards[:1])}


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses tied weights and views.
    return save(
        {
            name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
    )


def from_bytes(content: bytes) -> dict[str, Tensor]:
    # Copies, because a tensor left inside the file's bytes may be unaligned, and kernels then round differently.
    return {name: tensor.clone() for name, tensor in sorted(load(content).items())}


def misfits(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> list[str]:
    return [
        *(
            f"{name} has shape {list(given[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ),
        *(f"{name} is missing" for name in wanted if name not in given),
        *(f"{name} is unexpected" for name in given if name not in wanted),
    ]


def load_stored(model: nn.Module, tensors: Mapping[str, Tensor], changed_keys: list[str]) -> None:
    """Loads a run's own weights, which fit unless one of the `changed_keys`, or the code, reshaped the model."""
    if problems := misfits(model.state_dict(), tensors):
        suspects = [key for key in changed_keys if key.startswith("model.")] or changed_keys
        cause = f"Changing {', '.join(suspects)}" if suspects else "A change to the recipe or to config.yaml"
        raise UserError(
            f"{cause} alters the model's shape: in the checkpoint, {problems[0]}. Undo that, or train a new run."
        )
    model.load_state_dict(tensors)
