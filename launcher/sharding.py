"""FSDP, by Accelerate's plugin: each process holds a slice of the rows of every weight, gradient and moment.

Every function here also takes ordinary tensors and models, and then does what is plain for them.
"""

import os
from collections.abc import Mapping

from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.utils import fsdp2_prepare_model
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from . import processes
from .errors import UserError


def is_requested() -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


def shard(accelerator: Accelerator, module: nn.Module) -> None:
    """Not `accelerator.prepare`, which on CPUs would replicate the model without a word."""
    plugin = FullyShardedDataParallelPlugin()
    unsupported = {
        "on one process": accelerator.num_processes == 1,
        "with fsdp_version 1": plugin.fsdp_version != 2,
        "with fsdp_offload_params": os.environ.get("FSDP_OFFLOAD_PARAMS", "").lower() == "true",
        "with fsdp_activation_checkpointing": plugin.activation_checkpointing,
        "with a parallelism config": accelerator.parallelism_config is not None,
        "in fp16": accelerator.mixed_precision == "fp16",
        "a model with a parameter of no dimensions": any(parameter.ndim == 0 for parameter in module.parameters()),
    }
    if causes := [cause for cause, holds in unsupported.items() if holds]:
        raise UserError(f"FSDP cannot shard {' or '.join(causes)}. Start from configs/accelerate/fsdp.yaml.")
    plugin.cpu_ram_efficient_loading = False  # every process has built and loaded the model already
    accelerator.state.fsdp_plugin = plugin
    try:
        fsdp2_prepare_model(accelerator, module)
    except ValueError as error:
        raise UserError(f"FSDP cannot shard this model: {error}") from None


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def whole(tensor: Tensor) -> Tensor:
    """Every process must call it."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def whole_weights(model: nn.Module) -> dict[str, Tensor]:
    """A model's `state_dict`, unsharded and with the first process's buffers. Every process must call it."""
    processes.copy_buffers_from_main(model)
    return {name: whole(tensor) for name, tensor in model.state_dict().items()}


def like(tensor: Tensor, parameter: Tensor) -> Tensor:
    """A whole tensor that every process has, cut as the parameter is. A scalar, such as a step count, stays whole."""
    if not isinstance(parameter, DTensor) or tensor.shape != parameter.shape:
        return tensor
    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None)


def slices(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """This process's rows of those that are sharded."""
    return {name: tensor.to_local() for name, tensor in tensors.items() if isinstance(tensor, DTensor)}


def cut_like(twin: nn.Module, model: nn.Module) -> None:
    """Cuts the parameters of a twin, which never runs, as the model's are."""
    cut = {
        mine: nn.Parameter(like(mine.detach(), theirs), requires_grad=False)
        for mine, theirs in zip(twin.parameters(), model.parameters(), strict=True)
        if is_sharded(theirs)
    }
    for module in twin.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, cut.get(parameter, parameter))
