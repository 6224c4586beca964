"""Opens instances of any format, and reads and writes the line format: `x1 y1 … xn yn output t1 … tn t1`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher import UserError, log, progress, read_text

from . import places, tsplib
from .distances import Tour
from .instance import Instance, parse_numbers, parse_tour, refuse_too_many

MOST_BYTES = 8_000_000_000
AS_A_TABLE = "Save a table of cities as .csv, with a header x,y."
IN_FOLDERS = (".tsp", ".txt", *places.SUFFIXES)


class Lines(Sequence[Instance]):
    """Keeps the text, which for a million instances is smaller than their objects."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        self.lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
        if not self.lines:
            raise UserError(f"{path} is empty.")
        try:
            self.sizes = [len(self[index]) for index in progress(range(len(self)), f"Reading {path.name}")]
        except UserError as error:
            may_be_table = len(self) > 1 and len(self.lines[-1][1].split()) < 5
            raise UserError(f"{error} {AS_A_TABLE}" if may_be_table else str(error)) from None
        if len(self) > 1 and set(self.sizes) == {1} and self[0].tour is None:
            raise UserError(f"{path} has one city a line, and a line is a whole instance. {AS_A_TABLE}")

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        number, line = self.lines[index]
        place, (coordinates, has_tour, tour) = f"{self.path} line {number}", line.lower().partition("output")
        values = parse_numbers(coordinates, place)
        if len(values) % 2 or not len(values):
            raise UserError(f"{place} has {len(values)} coordinates, and needs an x and a y for each city.")
        refuse_too_many(cities := len(values) // 2, place)
        label = parse_tour(parse_numbers(tour, place), cities, place) if has_tour and tour else None
        return Instance.planar(f"{self.path.name} line {number}", values.reshape(-1, 2), label)

    def coordinates(self, index: int) -> str:
        return self.lines[index][1].lower().partition("output")[0].rstrip()


def read_instances(path: Path) -> Sequence[Instance]:
    """A TSPLIB problem takes its label from a `NAME.opt.tour` beside it."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in IN_FOLDERS and file.name[0] != "."]
        if not files:
            raise UserError(f"{path} holds no file that ends in {', '.join(IN_FOLDERS)}.")
        problems = [file for file in files if file.suffix.lower() == ".tsp"]
        return [instance for file in problems or files for instance in read_instances(file)]
    if path.suffix.lower() in places.SUFFIXES:
        return places.Places(path)
    text = read_text(path, MOST_BYTES)
    if not tsplib.is_tsplib(text):
        return Lines(path, text)
    instance, labels = tsplib.read_problem(path, text), path.with_suffix(".opt.tour")
    try:
        instance.tour = tsplib.read_tour(labels, len(instance)) if labels.is_file() else None
    except UserError as error:  # the user did not ask for that file
        log.warning(f"{error} It is ignored.")
    return [instance]


def write_lines(path: Path, instances: Sequence[Instance], tours: Sequence[Tour]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for index, tour in enumerate(tours):
            if isinstance(instances, Lines):
                coordinates = instances.coordinates(index)
            else:
                coordinates = " ".join(map(repr, instances[index].metric.values.ravel().tolist()))
            print(coordinates, "output", *(tour + 1), tour[0] + 1, file=file)
