"""Finds the trajectories of each split: the embedded ones, or those under `data.path`."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from launcher import UserError, cached, log, progress, stamp

from .config import FlowDataConfig
from .embedded import embedded_split
from .formats import XDMF_SUFFIXES, files_of, frames_in, read_trajectory, visible
from .records import locate_records, read_records
from .trajectory import Trajectory, open_stored, store

VERSION = 1  # raise it when a reader's results change, so that no cache holds stale ones
SPLIT_NAMES = {"train": ("train", "training"), "val": ("valid", "val", "validation"), "test": ("test", "testing")}
LAYOUTS = "meta.json with train.tfrecord, or XDMF files, or folders of numbered VTU frames"


class Splits:
    def __init__(self, config: FlowDataConfig) -> None:
        self.config = config
        self.opened: dict[str, list[Trajectory]] = {}

    def __getitem__(self, split: str) -> list[Trajectory]:
        if split not in self.opened:
            is_embedded = self.config.path is None
            self.opened[split] = embedded_split(self.config.embedded, split) if is_embedded else self._own[split]
            if short := [trajectory.name for trajectory in self.opened[split] if trajectory.frames < 2]:
                raise UserError(f"{short[0]} has fewer than two frames with a velocity, which is no trajectory.")
        return self.opened[split]

    @cached_property
    def _own(self) -> dict[str, list[Trajectory]]:
        """Opens every split at once, so that a broken test file is found before training and not after."""
        root = Path(self.config.path or "")
        if not root.exists():
            raise UserError(f"data.path: {root} does not exist. Set it to where the data is now.")
        if root.is_file() and root.suffix.lower() not in XDMF_SUFFIXES:
            raise UserError(f"data.path: {root} is a file. Give the folder that holds {LAYOUTS}.")
        entries = {entry.name.lower(): entry for entry in visible(root)} if root.is_dir() else {}
        for suffix, open_split in ((".tfrecord", _open_records), ("", self._open_folder)):
            found = {
                split: entries[name + suffix]
                for split, names in SPLIT_NAMES.items()
                for name in reversed(names)
                if name + suffix in entries
            }
            if found and "train" not in found:
                raise UserError(f"data.path: {root} has {next(iter(found.values())).name} but no train{suffix}.")
            if found:
                return {split: open_split(found[split]) if split in found else [] for split in SPLIT_NAMES}
        return _split_by_geometry(self._open_folder(root))

    def _open_folder(self, folder: Path) -> list[Trajectory]:
        sources = [folder] if folder.is_file() or frames_in(folder) else []
        for entry in visible(folder) if folder.is_dir() else []:
            sources += _sources_in(entry)
        if not sources:
            raise UserError(f"data.path: {folder} holds no trajectory. It needs {LAYOUTS}.")
        return [self._open_converted(source) for source in progress(sources, f"Reading {folder}")]

    def _open_converted(self, source: Path) -> Trajectory:
        field = self.config.velocity_field
        key = [VERSION, field, stamp(files_of(source))]
        (trajectory,) = open_stored(cached("flow-file", key, lambda to: store([read_trajectory(source, field)], to)))
        return replace(trajectory, name=str(source))


def _sources_in(entry: Path) -> list[Path]:
    """An XDMF file, a folder of frames, or the XDMF files in a folder of their own."""
    if entry.is_dir() and frames_in(entry):
        return [entry]
    files = visible(entry) if entry.is_dir() else [entry]
    return [file for file in files if file.suffix.lower() in XDMF_SUFFIXES]


def _open_records(path: Path) -> list[Trajectory]:
    count = len(locate_records(path))

    def build(folder: Path) -> None:
        store(progress(read_records(path), f"Checking {path}", count), folder)

    files = [path, *path.parent.glob("meta.json")]
    return open_stored(cached("flow-records", [VERSION, str(path.absolute()), stamp(files)], build))


def _split_by_geometry(trajectories: list[Trajectory]) -> dict[str, list[Trajectory]]:
    """A tenth each for validation and test. Runs on one mesh stay together, if there are meshes enough."""
    meshes = {trajectory.mesh_digest for trajectory in trajectories}
    keys = [trajectory.mesh_digest if len(meshes) >= 3 else trajectory.digest for trajectory in trajectories]
    groups = sorted(set(keys))
    held = max(1, len(groups) // 10)
    order = ["train", *["val"] * held, *["test"] * held]
    split_of = dict(zip(groups, order, strict=False))
    splits: dict[str, list[Trajectory]] = {split: [] for split in SPLIT_NAMES}
    for key, trajectory in zip(keys, trajectories, strict=True):
        splits[split_of.get(key, "train")].append(trajectory)
    log.info(f"Split the trajectories: {', '.join(f'{len(found)} {split}' for split, found in splits.items())}")
    return splits
