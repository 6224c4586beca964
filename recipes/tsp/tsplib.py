"""Reads and writes the TSPLIB format (Reinelt, 1991)."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from launcher import UserError, log, read_text

from . import distances
from .distances import Floats, Metric, Tour
from .instance import MOST_CITIES, MOST_EXPLICIT_CITIES, Instance, parse_numbers, parse_tour, refuse_too_many

RULES = {name: getattr(distances, name) for name in ("EUC_2D", "CEIL_2D", "ATT", "GEO", "EXPLICIT")}
# Whether the numbers fill the upper triangle when it is read by rows, and whether they include the diagonal.
TRIANGLES = {
    f"{half}{'_DIAG' * has_diagonal}_{order}": ((half == "UPPER") == (order == "ROW"), has_diagonal)
    for half in ("UPPER", "LOWER")
    for has_diagonal in (False, True)
    for order in ("ROW", "COL")
}
KEYWORD = re.compile(
    r"\s*(?:([a-z_]+_section|eof)\b\s*:?|([a-z_ ]+?)\s*:|(name|type|comment|dimension|\w+_\w+)\s)(.*)", re.I
)


@dataclass
class Document:
    path: Path
    keys: dict[str, str] = field(default_factory=dict)
    sections: dict[str, list[Floats]] = field(default_factory=dict)  # the numbers of each line

    def word(self, key: str) -> str:
        """Some files add a remark after the value."""
        return (self.keys.get(key, "").upper().split() or [""])[0]

    def numbers(self, section: str) -> Floats:
        return np.concatenate([np.empty(0), *self.sections.get(section, [])])


def is_tsplib(text: str) -> bool:
    return re.search(r"^\s*(dimension|name|type|\w+_section)\b", text[:10_000], re.I | re.M) is not None


def read_problem(path: Path, text: str) -> Instance:
    document = _parse(path, text)
    kind, rule = document.word("TYPE") or "TSP", document.word("EDGE_WEIGHT_TYPE")
    if kind not in ("TSP", "ATSP"):
        raise UserError(f"{path} has TYPE {kind}, and only TSP problems can be solved.")
    if (document.numbers("FIXED_EDGES_SECTION") >= 0).any():
        raise UserError(
            f"{path} has fixed edges, which a tour would not keep. Remove FIXED_EDGES_SECTION to solve it freely."
        )
    if "EDGE_DATA_SECTION" in document.sections:
        raise UserError(f"{path} has an EDGE_DATA_SECTION, and only complete graphs can be solved.")
    if rule not in RULES:
        raise UserError(f"{path} has EDGE_WEIGHT_TYPE '{rule}'. Use one of: {', '.join(RULES)}.")
    count, name = _dimension(document), document.keys.get("NAME") or path.stem
    if rule == "EXPLICIT":
        shown = [
            section for section in ("DISPLAY_DATA_SECTION", "NODE_COORD_SECTION") if document.sections.get(section)
        ]
        display = _coordinates(document, shown[0], count) if shown else None
        return Instance(name, Metric(distances.EXPLICIT, _matrix(document, count)), display=display)
    values = _coordinates(document, "NODE_COORD_SECTION", count)
    if rule == "GEO" and (np.abs(values) > [90, 360]).any():
        log.warning(f"{path} is GEO, which is latitude and then longitude, and has a city that is off the globe.")
    return Instance(name, Metric(RULES[rule], distances.tsplib_radians(values) if rule == "GEO" else values))


def read_tour(path: Path, cities: int) -> Tour:
    numbers = _parse(path, read_text(path)).numbers("TOUR_SECTION")
    return parse_tour(numbers[np.cumsum(numbers < 0) == 0], cities, str(path))


def write_tour(path: Path, instance: Instance, tour: Tour) -> None:
    header = [f"NAME : {' '.join(instance.name.split())}.tour", f"COMMENT : Length {instance.length(tour):.12g}"]
    lines = [*header, "TYPE : TOUR", f"DIMENSION : {len(tour)}", "TOUR_SECTION", *map(str, tour + 1), "-1", "EOF"]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _parse(path: Path, text: str) -> Document:
    document, section = Document(path), None
    for number, line in enumerate(text.split("\n"), 1):
        if match := KEYWORD.fullmatch(line):
            name, line = (match[1] or match[2] or match[3]).upper().replace(" ", "_"), match[4]
            if name == "EOF":
                break
            if name != "COMMENT" and (name in document.keys or name in document.sections):
                raise UserError(f"{path} line {number} gives {name} a second time. A file holds one problem.")
            section = document.sections.setdefault(name, []) if match[1] else None
            if section is None:
                document.keys[name] = line.strip()
            elif "DIMENSION" in document.keys:
                _dimension(document)  # a problem past the limit is refused before its numbers are read
        if section is not None and line.strip() and not line.lstrip().startswith("#"):
            section.append(parse_numbers(line, f"{path} line {number}"))
    return document


def _dimension(document: Document) -> int:
    word = document.word("DIMENSION")
    if not re.fullmatch(r"0*[1-9][0-9]{0,17}", word):
        raise UserError(f"{document.path} needs a DIMENSION, the number of cities, and has '{word}'.")
    is_explicit = document.word("EDGE_WEIGHT_TYPE") == "EXPLICIT"
    refuse_too_many(int(word), str(document.path), MOST_EXPLICIT_CITIES if is_explicit else MOST_CITIES)
    return int(word)


def _coordinates(document: Document, section: str, count: int) -> Floats:
    path, lines = document.path, document.sections.get(section, [])
    if odd := [place for place, line in enumerate(lines, 1) if len(line) != 3]:
        raise UserError(f"{path}: entry {odd[0]} of {section} must be a city's number and two coordinates.")
    if len(lines) != count:
        raise UserError(f"{path} has DIMENSION {count}, and {len(lines)} cities in {section}.")
    rows = np.stack(lines)
    rows = rows[rows[:, 0].argsort()]
    if rows[0, 0] not in (0, 1) or (np.diff(rows[:, 0]) != 1).any():
        raise UserError(f"{path}: {section} must number the cities from 1 to {count}, each once.")
    return np.ascontiguousarray(rows[:, 1:])


def _matrix(document: Document, count: int) -> Floats:
    path, layout, numbers = document.path, document.word("EDGE_WEIGHT_FORMAT"), document.numbers("EDGE_WEIGHT_SECTION")
    if layout != "FULL_MATRIX" and layout not in TRIANGLES:
        raise UserError(f"{path} has EDGE_WEIGHT_FORMAT '{layout}'. Use one of: FULL_MATRIX, {', '.join(TRIANGLES)}.")
    filled = np.ones((count, count), bool)
    if layout in TRIANGLES:
        is_upper, has_diagonal = TRIANGLES[layout]
        filled = np.triu(filled, 1 - has_diagonal) if is_upper else np.tril(filled, has_diagonal - 1)
    if len(numbers) != filled.sum():
        raise UserError(
            f"{path} has {len(numbers)} edge weights, and {layout} of DIMENSION {count} needs {filled.sum()}."
        )
    table = np.zeros((count, count))
    table.T[filled] = numbers
    table[filled] = numbers
    np.fill_diagonal(table, 0)
    if (table != table.T).any():
        a, b = np.unravel_index((table != table.T).argmax(), table.shape)
        raise UserError(
            f"{path} is asymmetric: city {a + 1} to {b + 1} costs {table[a, b]:g}, and the way back {table[b, a]:g}. "
            "Only symmetric problems can be solved."
        )
    return table
