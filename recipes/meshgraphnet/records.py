"""DeepMind's layout: `meta.json` beside TFRecord files, in which each record is a `tf.train.Example`.

Libraries parse a whole record, 13 MB for one frame. This finds where each field lies, to read a frame alone.
"""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from launcher import UserError

from .mesh import infer_node_types
from .trajectory import Span, Trajectory

HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of that length
FOOTER = struct.Struct("<I")  # the payload's checksum
WIDTHS = {"mesh_pos": 2, "cells": 3, "velocity": 2, "node_type": 1, "pressure": 1}
REQUIRED = ("mesh_pos", "cells", "velocity")


def read_records(path: Path, skip: int = 0) -> Iterator[Trajectory]:
    """The file's trajectories after the first `skip`, checked one at a time."""
    dtypes, dt = _read_meta(path.with_name("meta.json"))
    for number, (offset, length) in list(enumerate(locate_records(path)))[skip:]:
        name = f"{path} record {number}"
        with path.open("rb") as file:
            file.seek(offset)
            payload, (checksum,) = file.read(length), FOOTER.unpack(file.read(FOOTER.size))
        if _masked_crc(payload) != checksum:
            raise UserError(f"{name} is corrupt: its checksum is wrong. Copy or download the file again.")
        try:
            places = {key: range(offset + at.start, offset + at.stop) for key, at in _features(payload)}
        except (ValueError, IndexError, KeyError):
            raise UserError(f"{name} is not a tf.train.Example.") from None
        yield _trajectory(name, path, places, dtypes, dt).checked()


def locate_records(path: Path) -> list[tuple[int, int]]:
    """The offset and length of each payload. Reads only headers, so a truncated file is refused at once."""
    records: list[tuple[int, int]] = []
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(HEADER.size):
            length, checksum = HEADER.unpack(header) if len(header) == HEADER.size else (size, None)
            if checksum not in (None, _masked_crc(header[:8])):
                raise UserError(f"{path} is not an uncompressed TFRecord file, or is corrupt at record {len(records)}.")
            if file.tell() + length + FOOTER.size > size:
                raise UserError(f"{path} is truncated in record {len(records)}. Copy or download the file again.")
            records.append((file.tell(), length))
            file.seek(length + FOOTER.size, 1)
    if not records:
        raise UserError(f"{path} is empty.")
    return records


def _read_meta(path: Path) -> tuple[dict[str, np.dtype], float | None]:
    """The fields' types and the time step. The number of frames is taken from each record, where it may differ."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. A TFRecord file needs its meta.json beside it.")
    try:
        meta = json.loads(path.read_bytes())
        features = {key: meta["features"][key] for key in WIDTHS if key in meta["features"] or key in REQUIRED}
        for key, feature in features.items():
            if feature["shape"][-1] != WIDTHS[key]:
                raise UserError(f"{path}: {key} has the shape {feature['shape']}. Only triangles in 2D are read.")
        dtypes = {key: np.dtype(feature["dtype"]) for key, feature in features.items()}
        return dtypes, dt if 0 < (dt := float(meta.get("dt") or 0)) < math.inf else None
    except KeyError as error:
        raise UserError(f"{path} has no entry {error}.") from None
    except (ValueError, TypeError, IndexError) as error:
        raise UserError(f"{path} is not a valid meta.json: {error}") from None


def _trajectory(
    name: str, path: Path, places: dict[str, range], dtypes: dict[str, np.dtype], dt: float | None
) -> Trajectory:
    def span(key: str, *row: int, rows: int | None = None) -> Span:
        if key not in places:
            raise UserError(f"{name} has no field {key}, which meta.json lists.")
        count, rest = divmod(len(places[key]), math.prod(row) * dtypes[key].itemsize)
        if rest or not count or rows not in (None, count):
            raise UserError(f"{name}: the {len(places[key])} bytes of {key} do not fit its mesh and meta.json.")
        return Span(str(path.absolute()), places[key].start, dtypes[key].str, [count, *row])

    points, cells = span("mesh_pos", 2), span("cells", 3)
    nodes = len(points)
    velocity = span("velocity", nodes, 2)
    pressure = span("pressure", nodes, rows=len(velocity)) if "pressure" in dtypes else None
    node_type: Any = span("node_type", rows=nodes) if "node_type" in dtypes else infer_node_types(points[:], cells[:])
    return Trajectory(name, points, cells, node_type, velocity, pressure, dt)


def _features(payload: bytes) -> Iterator[tuple[str, range]]:
    """Where the bytes of each feature lie: Example → Features → map entry → Feature → BytesList → value."""
    for _, entry in _fields(payload, dict(_fields(payload, range(len(payload))))[1]):
        parts = dict(_fields(payload, entry))
        if bytes_list := dict(_fields(payload, parts[2])).get(1):
            yield payload[parts[1].start : parts[1].stop].decode(), dict(_fields(payload, bytes_list))[1]


def _fields(payload: bytes, message: range) -> Iterator[tuple[int, range]]:
    """The number and the place of each field of a protobuf message whose fields all have a length."""
    at = message.start
    while at < message.stop:
        tag, at = _varint(payload, at)
        length, at = _varint(payload, at)
        if tag & 7 != 2 or at + length > message.stop:
            raise ValueError("not a field with a length")
        yield tag >> 3, range(at, at + length)
        at += length


def _varint(payload: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (payload[at + index] & 0x7F) << 7 * index
        if payload[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError("not a varint")


def _masked_crc(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
