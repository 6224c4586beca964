"""A flow on a mesh, in memory or left on the disk and read a frame at a time."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from launcher import UserError

from .mesh import Mesh, check_mesh

INDEX = "index.json"


@dataclass(frozen=True)
class Span:
    """An array that lies in a file. Not a memory map, whose pages would count as ours once read."""

    file: str
    offset: int
    dtype: str
    shape: list[int]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> np.ndarray:
        if not isinstance(rows, slice):
            return self[rows : rows + 1][0]
        start, stop, _ = rows.indices(len(self))
        row_size = math.prod(self.shape[1:])
        offset = self.offset + start * row_size * np.dtype(self.dtype).itemsize
        return np.fromfile(self.file, self.dtype, (stop - start) * row_size, offset=offset).reshape(-1, *self.shape[1:])


Array = np.ndarray | Span
FIELDS = ("points", "cells", "node_type", "velocity", "pressure")


@dataclass(frozen=True, eq=False)
class Trajectory:
    name: str
    points: Array  # (nodes, 2)
    cells: Array  # (triangles, 3)
    node_type: Array  # (nodes,)
    velocity: Array  # (frames, nodes, 2); a bare mesh has no frames
    pressure: Array | None  # (frames, nodes)
    dt: float | None = None  # the time between frames, if the file tells
    # What `checked` finds, so that opening a dataset need not read it.
    digest: str = ""
    mesh_digest: str = ""
    types: tuple[int, ...] = ()

    @property
    def frames(self) -> int:
        return len(self.velocity)

    def mesh(self) -> Mesh:
        return Mesh(self.points[:].astype(np.float32), self.cells[:], self.node_type[:])

    def checked(self) -> "Trajectory":
        """Reads all of it once, so that no fault waits until the step or the evaluation that needs it."""
        mesh = self.mesh()
        if problem := check_mesh(mesh):
            raise UserError(f"{self.name}: {problem}")
        digest = hashlib.sha256(mesh.points.tobytes() + mesh.cells.astype(np.int32).tobytes())
        mesh_digest = digest.hexdigest()
        digest.update(mesh.node_type.astype(np.int32).tobytes())
        for label, field in (("velocity", self.velocity), ("pressure", self.pressure)):
            values = np.empty(0) if field is None else field[:].astype(np.float32)
            if not np.isfinite(values).all():
                frame, node = np.argwhere(~np.isfinite(values))[0, :2]
                raise UserError(f"{self.name}: the {label} of node {node} in frame {frame} is not finite.")
            digest.update(values.tobytes())
        types = tuple(np.unique(mesh.node_type).tolist())
        return replace(self, digest=digest.hexdigest(), mesh_digest=mesh_digest, types=types)


def store(trajectories: Iterable[Trajectory], folder: Path) -> None:
    """Writes an index of the trajectories, and beside it the arrays that lie in no file yet."""
    entries = []
    with (folder / "arrays.bin").open("wb") as file:
        for trajectory in trajectories:
            spans: dict[str, Any] = {}
            for name in FIELDS:
                if isinstance(array := getattr(trajectory, name), np.ndarray):
                    spans[name] = Span("arrays.bin", file.tell(), array.dtype.str, list(array.shape))
                    file.write(array.tobytes())
            entries.append(asdict(replace(trajectory, **spans)))
    (folder / INDEX).write_text(json.dumps(entries), encoding="utf-8")


def open_stored(folder: Path) -> list[Trajectory]:
    entries = json.loads((folder / INDEX).read_bytes())
    for entry in entries:
        for name in FIELDS:
            if span := entry[name]:
                entry[name] = Span(**span | {"file": str(folder / span["file"])})
    return [Trajectory(**entry) for entry in entries]
