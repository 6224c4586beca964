"""`transforms.json` as Blender's NeRF scenes, instant-ngp and nerfstudio write it."""

import json
import math
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from launcher import UserError, read_text, require_at_most, tell_once

from . import lenses, photos
from .layout import LARGEST_TEXT, MOST_PHOTOS, THIN_OUT, Frame, Model, locate, photo_folders
from .lenses import Lens

SPLITS = ("train", "val", "test")
TERMS = ("k1", "k2", "k3", "k4", "p1", "p2")
FULL_OPENCV_TERMS = {"k1": "k1", "k2": "k2", "k3": "k3", "p1": "p1", "p2": "p2", "d1": "k4", "d2": "k5", "d3": "k6"}
FOCAL_KEYS = {"fl_x", "fl_y", "camera_angle_x", "camera_angle_y"}
FROM_OPENGL = np.array([1, -1, -1])  # whose y points up and z back

Entry = dict[str, Any]


def read(path: Path) -> Model:
    """`transforms_train.json` brings the other splits beside it along."""
    files = {"train": path}
    if path.name == "transforms_train.json":
        files |= {split: file for split in SPLITS if (file := path.with_name(f"transforms_{split}.json")).is_file()}
    contents = {split: _content(file) for split, file in files.items()}
    entries = [entry for split, content in contents.items() for entry in _entries(content, files[split], split)]
    require_at_most(MOST_PHOTOS, len(entries), "photos", path, THIN_OUT)
    if not entries:
        raise UserError(f"{path} lists no cameras: its frames are empty.")
    if any(entry.get("mask_path") for entry in entries):
        tell_once(
            f"{path} names masks, which are not used. Put them into the photos' alpha to cut the subject out.",
            is_warning=True,
        )

    frames: dict[Path, Frame] = {}
    missing = []
    names = [entry["file_path"] for entry in entries]
    for entry, name, photo in zip(
        entries, names, locate(names, [path.parent, *photo_folders(path.parent)]), strict=True
    ):
        where = f"{files[entry['file']]}, frame {name}"
        if photo is None:
            missing.append(name)
        elif photo not in frames:
            frames[photo] = Frame(_plain(name), photo, *_pose(entry, where), _lens(entry, photo, where), entry["split"])
    return Model(path, list(frames.values()), missing, _points_file(contents["train"], path))


def _plain(name: Any) -> str:
    return str(PurePosixPath(str(name).replace("\\", "/")))


def _content(path: Path) -> Entry:
    try:
        content = json.loads(read_text(path, LARGEST_TEXT))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict) or not isinstance(content.get("frames"), list):
        raise UserError(f'{path} lists no cameras: it needs a list "frames".')
    return content


def _entries(content: Entry, path: Path, split: str) -> list[Entry]:
    """Each frame with the file's values under its own."""
    listed = {name: content.get(f"{name}_filenames") for name in reversed(SPLITS)}
    marks = {_plain(name): mark for mark, names in listed.items() if isinstance(names, list) for name in names}
    shared = {key: value for key, value in content.items() if value is not None}
    entries = []
    for number, frame in enumerate(content["frames"]):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise UserError(f'{path}: Frame {number} needs a "file_path" that names its photo.')
        own = {key: value for key, value in frame.items() if value is not None}
        inherited = {
            key: value for key, value in shared.items() if key not in FOCAL_KEYS or not FOCAL_KEYS & own.keys()
        }
        entries.append(inherited | own | {"file": split, "split": marks.get(_plain(frame["file_path"]), split)})
    return entries


def _pose(entry: Entry, where: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        matrix = np.array(entry.get("transform_matrix"), float).reshape(-1, 4)
    except (ValueError, TypeError, OverflowError):
        matrix = np.empty((0, 4))
    if len(matrix) not in (3, 4) or not np.isfinite(matrix).all():
        raise UserError(f'{where}: "transform_matrix" must be 4 × 4 finite numbers. Mend the frame or remove it.')
    if len(matrix) == 4 and abs(matrix[3, :3]).max() > 1e-4:
        raise UserError(f'{where}: The last row of "transform_matrix" must be 0 0 0 1. Is the matrix transposed?')
    # Some exporters leave the scene's scale in the rotation.
    left, stretches, right = np.linalg.svd(matrix[:3, :3] * FROM_OPENGL)
    if not stretches[2] > 0.95 * stretches[0] or np.linalg.det(left @ right) < 0:
        raise UserError(f'{where}: "transform_matrix" is mirrored, sheared or singular, and must turn and move only.')
    return (left @ right).T, matrix[:3, 3]


def _lens(entry: Entry, photo: Path, where: str) -> Lens:
    def number(key: str, default: float = 0.0) -> float:
        try:
            return float(entry.get(key, default))
        except (ValueError, TypeError, OverflowError):
            raise UserError(f'{where}: "{key}" is {str(entry[key])[:40]}, and must be a number.') from None

    def focal(axis: str, size: float) -> float:
        if f"fl_{axis}" in entry or f"camera_angle_{axis}" not in entry:
            return number(f"fl_{axis}")
        if not 0 < (angle := number(f"camera_angle_{axis}")) < math.pi:
            raise UserError(f'{where}: "camera_angle_{axis}" is {angle:g}, and must be in radians, from 0 to π.')
        return size / 2 / math.tan(angle / 2)

    if not FOCAL_KEYS & entry.keys():
        raise UserError(f'{where} has no focal length. Give "fl_x" in pixels or "camera_angle_x" in radians.')
    has_size = "w" in entry and "h" in entry
    width, height = (number("w"), number("h")) if has_size else photos.size_of(photo)
    fx, fy = focal("x", width), focal("y", height)
    values = {"fx": fx or fy, "fy": fy or fx, "cx": number("cx", width / 2), "cy": number("cy", height / 2)}
    is_smaller = re.fullmatch(r"images?_\d+", photo.parent.name.lower()) and photo.parent.name not in entry["file_path"]
    is_off_centre = values["cx"] > 0.9 * width or values["cy"] > 0.9 * height
    if not has_size and (is_off_centre or (is_smaller and entry.keys() & {"fl_x", "fl_y"})):
        raise UserError(f'{where}: The camera is for a larger photo than {photo}. Give that size as "w" and "h".')
    if isinstance(entry.get("distortion_params"), list):
        entry = entry | dict(zip(TERMS, entry["distortion_params"], strict=False))
    model = "OPENCV_FISHEYE" if entry.get("is_fisheye") is True else str(entry.get("camera_model", "OPENCV")).upper()
    keys = FULL_OPENCV_TERMS if model == "FULL_OPENCV" else {term: term for term in TERMS}
    if set(lenses.parameters_of(model, where)) - {"f", *values, *keys}:
        raise UserError(f"{where}: The terms of a {model} camera have no keys in this format. Give its COLMAP model.")
    return lenses.make(model, width, height, values | {term: number(key) for term, key in keys.items()}, where)


def _points_file(content: Entry, path: Path) -> Path | None:
    if not content.get("ply_file_path"):
        return None
    file = path.parent / _plain(content["ply_file_path"])
    if not file.is_file():
        tell_once(f"{path} names the points {file}, which are missing.", is_warning=True)
        return None
    return file
