"""Reads a trajectory from a VTU, XDMF or Gmsh file, or from a folder of numbered VTU frames."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import meshio
import numpy as np

from launcher import UserError

from .mesh import Floats, Ints, infer_node_types
from .trajectory import Trajectory
from .xdmf import data_files, read_xdmf

XDMF_SUFFIXES = (".xdmf", ".xmf")
SUFFIXES = (".vtu", *XDMF_SUFFIXES, ".msh")

# Each kind of cell as triangles that use all its nodes, so that the output has every node of the input.
TRIANGLES = {
    "triangle": [(0, 1, 2)],
    "quad": [(0, 1, 2), (0, 2, 3)],
    "triangle6": [(0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5)],
    "quad8": [(7, 0, 4), (4, 1, 5), (5, 2, 6), (6, 3, 7), (4, 5, 6), (4, 6, 7)],
    "quad9": [(0, 4, 8), (4, 1, 8), (1, 5, 8), (5, 2, 8), (2, 6, 8), (6, 3, 8), (3, 7, 8), (7, 0, 8)],
}
# Fields are matched in lower case, without separators.
VELOCITY_NAMES = ("velocity", "vel", "u", "v")
COMPONENT_SUFFIXES = (("x", "y"), ("0", "1"))


def visible(folder: Path) -> list[Path]:
    """A folder's entries, with numbers in their order and without the hidden files that systems leave."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name.lower()))


def frames_in(folder: Path) -> list[Path]:
    """A folder's VTU files, in the order of the one number in their names that counts up, or else of the last."""
    files = [file for file in visible(folder) if file.suffix.lower() == ".vtu"]
    if len(files) < 2:
        return files
    if unnumbered := [file for file in files if not re.search(r"\d", file.stem)]:
        raise UserError(f"{unnumbered[0]} has no frame number in its name. Number it, or move it away.")
    places = zip(*(map(float, re.findall(r"\d+", file.stem)[::-1]) for file in files), strict=False)
    varying = [numbers for numbers in places if len(set(numbers)) > 1]
    last = [float(re.findall(r"\d+(?:\.\d+)?", file.stem)[-1]) for file in files]  # perhaps a time, such as 1.25
    is_counted = len(varying) == 1 and len(set(varying[0])) == len(files) and np.ptp(np.diff(sorted(varying[0]))) == 0
    numbered: dict[float, Path] = {}
    for file, number in zip(files, varying[0] if is_counted else last, strict=True):
        if (other := numbered.setdefault(number, file)) != file:
            raise UserError(f"{other} and {file.name} have the same frame number. Give each trajectory its own folder.")
    order = sorted(numbered)
    if len(order) > 2 and (gaps := np.diff(order)).max() > 1.5 * gaps.min():
        raise UserError(f"A frame is missing before {numbered[order[gaps.argmax() + 1]]}: the numbers are uneven.")
    return [numbered[number] for number in order]


def files_of(path: Path) -> list[Path]:
    """All that `read_trajectory` would read."""
    if path.is_dir():
        return frames_in(path)
    with _reading(path):
        files = [path, *data_files(path)]
    if missing := [file for file in files if not file.exists()]:
        raise UserError(f"{path} keeps its data in {missing[0]}, which does not exist.")
    return files


def read_trajectory(path: Path, velocity_field: str | None = None) -> Trajectory:
    times: list[float] = []
    if path.suffix.lower() in XDMF_SUFFIXES and path.is_file():
        files_of(path)
        with _reading(path):
            series, times = read_xdmf(path)
        frames = iter([(f"{path} frame {number}", frame) for number, frame in enumerate(series)])
    else:
        files = frames_in(path) if path.is_dir() else [path]
        if not files:
            raise UserError(f"{path} holds no VTU frames.")
        frames = ((str(file), _read_mesh(file)) for file in files)
    name, first = next(frames)
    points, cells = _flat_points(name, first), _triangles(name, first)
    velocities, pressures = [], []
    for name, frame in chain([(str(path), first)], frames):
        if not np.array_equal(frame.points, first.points):
            raise UserError(f"{name} has another mesh than the first frame. A trajectory's mesh must not change.")
        fields = _fields(frame)
        if (velocity := _velocity(fields, velocity_field)) is None:
            if path.suffix.lower() == ".msh" or (frame is first and path.is_file() and fields.keys() <= {"nodetype"}):
                break
            raise UserError(
                f"{name} has no velocity at its nodes, only {', '.join(frame.point_data) or 'the mesh'}. "
                "Name the field with data.velocity_field, or convert cell data to point data."
            )
        velocities.append(velocity)
        pressures += [fields[key][:, 0] for key in ("pressure", "p") if key in fields][:1]
    if 0 < len(pressures) < len(velocities):
        raise UserError(f"{path}: only {len(pressures)} of {len(velocities)} frames have a pressure.")
    return Trajectory(
        str(path),
        points,
        cells,
        _node_types(first, points, cells),
        np.array(velocities, np.float32).reshape(-1, len(points), 2),
        np.array(pressures, np.float32) if pressures else None,
        _time_step(path, times),
    ).checked()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the parsers raise all kinds on a broken file
        cause = str(error) or "it is truncated, or not of that format"
        raise UserError(f"{path} cannot be read as {path.suffix[1:].upper()}: {cause}") from None


def _read_mesh(path: Path) -> meshio.Mesh:
    readers = {".vtu": meshio.vtu.read, ".msh": meshio.gmsh.read}
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} must end in .tfrecord, {', '.join(SUFFIXES)}, or be a folder of VTU frames.")
    with _reading(path):
        return readers[path.suffix.lower()](str(path))


def _flat_points(name: str, frame: meshio.Mesh) -> Floats:
    if not len(frame.points):
        raise UserError(f"{name} has no nodes.")
    if frame.points.shape[1] > 2 and np.ptp(frame.points[:, 2]) > 1e-6 * np.ptp(frame.points[:, :2]):
        raise UserError(f"{name} does not lie in a plane of constant z. Only 2D flows are read.")
    return frame.points[:, :2].astype(np.float32)


def _triangles(name: str, frame: meshio.Mesh) -> Ints:
    blocks = [block for block in frame.cells if block.dim >= 2]
    if not blocks or any(block.type not in TRIANGLES for block in blocks):
        found = ", ".join(dict.fromkeys(block.type for block in frame.cells)) or "none"
        raise UserError(f"{name} has cells of the kinds {found}, and needs {', '.join(TRIANGLES)}.")
    cells = np.concatenate([block.data[:, TRIANGLES[block.type]].reshape(-1, 3) for block in blocks]).astype(np.int32)
    if cells.min() < 0 or cells.max() >= len(frame.points):
        raise UserError(f"{name} has a cell with a node that does not exist.")
    # Gmsh writes a cell once for each physical group that it is in.
    return cells[np.sort(np.unique(np.sort(cells), axis=0, return_index=True)[1])]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _fields(frame: meshio.Mesh) -> dict[str, Floats]:
    """Nodal fields as (nodes, components)."""
    data = frame.point_data.items()
    return {_plain(name): values.reshape(len(values), -1) for name, values in data if not name.startswith("gmsh:")}


def _velocity(fields: dict[str, Floats], chosen: str | None) -> Floats | None:
    stems = [_plain(chosen)] if chosen else VELOCITY_NAMES
    vectors = [key for key, values in fields.items() if values.shape[1] in (2, 3)]
    pairs = [(stem + x, stem + y) for stem in stems for x, y in COMPONENT_SUFFIXES] + ([] if chosen else [("u", "v")])
    for stem in stems:
        if stem in vectors:
            return fields[stem][:, :2]
    for pair in pairs:
        if all(key in fields and key not in vectors for key in pair):
            return np.concatenate([fields[key] for key in pair], axis=1)
    if not chosen and len(likely := [key for key in vectors if re.fullmatch(r"[uvf]n?\d*|.*vel.*", key)]) == 1:
        return fields[likely[0]][:, :2]
    return None


def _node_types(frame: meshio.Mesh, points: Floats, cells: Ints) -> Ints:
    if (given := _fields(frame).get("nodetype")) is not None:
        return given[:, 0].astype(np.int32)
    return infer_node_types(points, cells, _named_nodes(frame, "inlet|inflow"), _named_nodes(frame, "outlet|outflow"))


def _named_nodes(frame: meshio.Mesh, pattern: str) -> Ints | None:
    """The nodes on Gmsh's physical curves of such a name."""
    if "gmsh:physical" not in frame.cell_data:
        return None
    tags = [tag for name, (tag, dim) in frame.field_data.items() if dim == 1 and re.search(pattern, name.lower())]
    blocks = zip(frame.cells, frame.cell_data["gmsh:physical"], strict=True)
    nodes = [block.data[np.isin(physical, tags)].ravel() for block, physical in blocks if block.dim == 1]
    return np.concatenate(nodes) if tags and nodes else None


def _time_step(path: Path, times: list[float]) -> float | None:
    if len(times) < 2:
        return None
    steps = np.diff(times)
    if np.ptp(steps) > 0.2 * steps.mean():
        raise UserError(f"{path}: frames are {steps.min():g} to {steps.max():g} apart, and must be evenly spaced.")
    return float(steps.mean())
