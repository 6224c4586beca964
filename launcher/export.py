"""An export is a checkpoint with only what using the model needs, and the config beside it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from . import checkpoints, weights
from .checkpoints import STATE
from .config import InitConfig
from .config_loader import to_yaml
from .errors import UserError
from .files import writing_folder
from .inference import Trained
from .lookup import file_of
from .recipe_files import modules_in
from .run_folder import RunFolder
from .weights import MODEL, RECIPE


def export(trained: Trained, output: Path) -> None:
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise UserError(f"--output {output} exists. Choose a new folder.")
    recipe = trained.recipe
    files = {
        MODEL: weights.to_bytes(trained.model.state_dict()),
        RECIPE: weights.to_bytes(recipe.state_dict() if recipe.state_is_exported else {}),
        STATE: json.dumps({"progress": {"step": trained.step}, "facts": recipe.facts}, indent=2).encode(),
    }
    output.parent.mkdir(parents=True, exist_ok=True)
    with writing_folder(output) as aside:
        checkpoints.write_into(aside, trained.step, None, files)
        RunFolder(aside).config_file.write_text(to_yaml(replace(recipe.config, init=InitConfig())), encoding="utf-8")
        if source := file_of(recipe.config.recipe):
            for file in (source, *modules_in(source.parent).values()):
                (copy := aside / file.relative_to(source.parent)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
