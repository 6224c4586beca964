"""PLY files in the layout of 3D Gaussian splatting, and plain point clouds."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from launcher import UserError, log, require_at_most, tell_once

from .capture import Capture
from .gaussians import COLOUR, MEAN, OPACITY, ROTATION, SCALE, SHEEN, columns
from .harmonics import C0

LARGEST_FILE = 4 * 10**9  # bytes


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{number}" for number in range(count)]


POSITION, SHAPE = ["x", "y", "z"], [*_numbered("scale", 3), *_numbered("rot", 4)]
PROPERTIES = [*POSITION, "nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", 45), "opacity", *SHAPE]


class Cloud(NamedTuple):
    points: np.ndarray  # (count, 3)
    colours: np.ndarray  # (count, 3), from 0 to 1
    gaussians: np.ndarray | None  # (count, columns), if the file has more than points


def write(path: Path, gaussians: Tensor, capture: Capture) -> None:
    """In the capture's own coordinates. Harmonics are padded to degree 3, which some viewers insist on."""
    values = gaussians.detach().cpu().double().numpy()
    values = np.pad(values, ((0, 0), (0, columns(3) - values.shape[1])))
    with np.errstate(all="ignore"):
        parts = [
            values[:, MEAN] * capture.unit + capture.origin,
            np.zeros((len(values), 3)),
            values[:, COLOUR],
            values[:, SHEEN].reshape(-1, 15, 3).mT.reshape(-1, 45),
            values[:, OPACITY],
            values[:, SCALE] + np.log(capture.unit),
            values[:, ROTATION] / np.linalg.norm(values[:, ROTATION], axis=1, keepdims=True),
        ]
        rows = np.concatenate(parts, 1).astype("<f4")
    is_finite = np.isfinite(rows).all(1)
    if not is_finite.any():
        raise UserError(f"The fit of {capture.name} diverged: no Gaussian is finite. Try model.optimizer.name=adam.")
    if not is_finite.all():
        log.warning(f"Left out {np.sum(~is_finite):,} Gaussians that are not finite.")
    if (grid := np.spacing(np.float32(abs(capture.origin).max()))) > 1e-3 * capture.unit:
        log.warning(
            f"{capture.name} lies so far from its origin that float32 rounds positions to {grid:.2g}. Move it nearer."
        )
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {is_finite.sum()}"]
    lines += [*(f"property float {name}" for name in PROPERTIES), "end_header", ""]
    path.write_bytes("\n".join(lines).encode() + rows[is_finite].tobytes())


def read(path: Path) -> Cloud:
    fields = _fields(path)
    rest = [name for name in _numbered("f_rest", 45) if name in fields]
    names = [*POSITION, *SHAPE, "opacity", *_numbered("f_dc", 3)]
    has_gaussians = "f_dc_0" in fields
    if missing := [name for name in (names if has_gaussians else POSITION) if name not in fields]:
        raise UserError(f"{path} has no vertex property {missing[0]}. Export it as an uncompressed PLY.")
    if has_gaussians:
        if len(rest) not in (0, 9, 24, 45):
            raise UserError(f"{path} has {len(rest)} f_rest properties. Degrees 0 to 3 have 0, 9, 24 and 45.")
        names += np.reshape(rest, (3, -1)).T.ravel().tolist()
        values = np.column_stack([fields[name] for name in names]).astype(float)
        colours = values[:, COLOUR] * C0 + 0.5
    else:
        values = np.column_stack([fields[name] for name in POSITION]).astype(float)
        colours = _colours(fields, len(values))
    is_finite = np.isfinite(values).all(1) & np.isfinite(colours).all(1)
    if not is_finite.all():
        tell_once(f"{path}: Left out {np.sum(~is_finite):,} points that are not finite.", is_warning=True)
    return Cloud(values[is_finite, MEAN], colours[is_finite], values[is_finite] if has_gaussians else None)


def _fields(path: Path) -> dict[str, np.ndarray]:
    from trimesh.exchange.ply import load_ply

    require_at_most(LARGEST_FILE, path.stat().st_size, "bytes", path, "Thin its points out.")
    try:
        with path.open("rb") as file:
            vertex = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
        if not vertex["length"]:
            return {name: np.empty(0) for name in vertex["properties"]}
        return {name: np.reshape(vertex["data"][name], vertex["length"]) for name in vertex["properties"]}
    except Exception as error:  # trimesh raises whatever its parsing runs into
        raise UserError(
            f"{path} is not a whole PLY file of points with x, y and z ({error!r}). Export it again."
        ) from None


def _colours(fields: dict[str, np.ndarray], count: int) -> np.ndarray:
    for names in (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")):
        if all(name in fields for name in names):
            colours = np.column_stack([fields[name] for name in names])
            is_fraction = colours.dtype.kind == "f" and not (colours > 1).any()
            return colours / (1 if is_fraction else 65535 if colours.dtype == np.uint16 else 255)
    return np.full((count, 3), 0.5)
