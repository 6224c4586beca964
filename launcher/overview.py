"""What `runs` and `compare` say of runs, from their files alone: no recipe is imported, and no torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from .checkpoints import STATE
from .config import flatten
from .errors import UserError
from .run_folder import STATUS, RunFolder


def summarize(folder: RunFolder) -> dict[str, Any]:
    if folder.is_export():
        raise UserError(f"{folder.path} is an export, which has no metrics. Name its run, or `launcher eval` it.")
    config, progress, rows = stored_config(folder), _progress(folder), folder.rows()
    state, best = folder.read(STATUS).get("state", "stopped"), progress.get("best", {})
    if state == "running" and not folder.is_being_written():
        state = "failed"  # killed before it could say so
    mode, _, metric = best.get("goal", "").partition(" ")
    return {
        "run": str(folder.path),
        "recipe": config.get("recipe"),
        "step": max(progress.get("step", 0), rows[-1]["step"] if rows else 0),
        "steps": config.get("train.steps"),
        "state": state,
        "metric": metric or None,
        "mode": mode or None,
        "best": best.get("value"),
        "best_step": best.get("step"),
        "train/loss": next((row["train/loss"] for row in reversed(rows) if "train/loss" in row), None),
    }


def summarize_all(root: Path) -> list[dict[str, Any]]:
    """The oldest first. A damaged run is listed as failed, and hides no other."""
    summaries = []
    for folder in [RunFolder(root)] if RunFolder(root).config_file.exists() else RunFolder.under(root):
        try:
            summaries.append(summarize(folder))
        except UserError as error:
            summaries.append({"run": str(folder.path), "state": "failed", "error": str(error)})
    return summaries


def compare(folders: Sequence[RunFolder]) -> dict[str, dict[str, Any]]:
    """For each run, the config keys in which some differ, and its best evaluation and last training row."""
    configs = [stored_config(folder) for folder in folders]
    keys = dict.fromkeys(key for config in configs for key in config)
    differing = [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]
    runs = {}
    for folder, config in zip(folders, configs, strict=True):
        summary, rows = summarize(folder), folder.rows()
        last = {key: value for row in rows for key, value in row.items() if key.startswith(("train/", "perf/"))}
        best = next((row for row in rows if row["step"] == summary["best_step"]), {})
        metrics = {key: value for key, value in best.items() if key.startswith("val/")} | last
        runs[summary["run"]] = summary | {"config": {key: config.get(key) for key in differing}, "metrics": metrics}
    return runs


def stored_config(folder: RunFolder) -> dict[str, Any]:
    """By dotted keys. We wrote the file, so YAML's own types are right."""
    try:
        return flatten(yaml.safe_load(folder.config_file.read_bytes()))
    except (yaml.YAMLError, AttributeError):
        raise UserError(f"{folder.config_file} is damaged. Restore it.") from None


def _progress(folder: RunFolder) -> dict[str, Any]:
    for step in reversed(folder.checkpoints.steps()):
        try:
            return json.loads((folder.checkpoints.path(step) / STATE).read_bytes())["progress"]
        except (OSError, ValueError):  # pruned meanwhile, or damaged
            continue
    return {}
