"""Starts a model, or parts of it, from other weights, and freezes parts."""

import tempfile
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor, nn

from . import checkpoints, weights
from .config import WANDB_PREFIX, InitConfig
from .console import log
from .errors import UserError
from .optimizers import matching
from .run_folder import RunFolder
from .weights import EMA, MODEL

MISFITS_SHOWN = 8


def load_initial(model: nn.Module, config: InitConfig) -> None:
    """Loads `init.source`, and over it each of `init.parts`."""
    own = model.state_dict()
    if config.source is not None:
        _load(model, own, _read(config.source, "init.source"), f"init.source ({config.source})", config.strict)
    for part, source in config.parts.items():
        key = f"init.parts.{part}"
        wanted, given = {name: own[name] for name in matching(own, part, key)}, _read(source, key)
        # The source is a whole model with a part of this name, or that part saved alone.
        inside = {name: given[name] for name in matching(given, part)}
        given = inside or {f"{part}.{name}": tensor for name, tensor in given.items()}
        _load(model, wanted, given, f"{key} ({source})", config.strict)


def freeze(model: nn.Module, parts: list[str]) -> None:
    """A module that is wholly frozen also goes into evaluation mode, so that its batch statistics stay."""
    parameters = dict(model.named_parameters())
    frozen = {parameters[name] for part in parts for name in matching(parameters, part, "init.freeze")}
    for parameter in frozen:
        parameter.requires_grad_(False)
    for module in model.modules():
        if (own := set(module.parameters())) and own <= frozen:
            module.eval()
    if frozen and not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError(f"init.freeze is {parts}, which leaves nothing to train.")


def _load(model: nn.Module, wanted: dict[str, Tensor], given: dict[str, Tensor], label: str, strict: bool) -> None:
    fitting = {name: given[name] for name in wanted if name in given and given[name].shape == wanted[name].shape}
    problems = weights.misfits(wanted, given)
    if problems and (strict or not fitting):
        more = f"; and {len(problems) - MISFITS_SHOWN} more" if len(problems) > MISFITS_SHOWN else ""
        fix = "Set init.strict=false to load what fits." if fitting else "Nothing in it fits."
        raise UserError(f"{label} does not fit the model: {'; '.join(problems[:MISFITS_SHOWN])}{more}. {fix}")
    if problems:
        log.warning(f"Not loaded from {label}:" + "".join(f"\n  {problem}" for problem in problems))
    model.load_state_dict(fitting, strict=False)
    log.info(f"Loaded {len(fitting)} tensors from {label}")


def _read(source: str, key: str) -> dict[str, Tensor]:
    """A run gives its best checkpoint, and a checkpoint its EMA weights if it has them."""
    if source.startswith(WANDB_PREFIX):
        with tempfile.TemporaryDirectory() as folder:
            return _read(str(_download(source.removeprefix(WANDB_PREFIX).lstrip("/"), Path(folder), key)), key)
    path = Path(source)
    if path.is_file():
        try:
            return weights.from_bytes(path.read_bytes())
        except SafetensorError:
            raise UserError(f"{key}: {path} is not a safetensors file. Pickled weights are never loaded.") from None
    if (path / checkpoints.MANIFEST).exists():
        files = checkpoints.read(path, (MODEL, EMA))
    elif RunFolder(path).config_file.exists():
        files = RunFolder(path).checkpoints.read_chosen("best", (MODEL, EMA))
    else:
        problem = "is no run, checkpoint or safetensors file" if path.exists() else "does not exist"
        raise UserError(f"{key}: {path} {problem}.")
    return weights.from_files(files, EMA if EMA in files else MODEL)


def _download(name: str, folder: Path, key: str) -> Path:
    import wandb

    try:
        wandb.Api().artifact(name).download(root=str(folder))
    except Exception as error:  # wandb raises its own errors, its HTTP client's and plain ones
        raise UserError(f"{key}: the wandb artifact {name} cannot be fetched: {error}") from None
    single = list(folder.rglob("*.safetensors"))
    return single[0] if len(single) == 1 else folder
