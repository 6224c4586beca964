"""The cache of a folder's structures and alignments, parsed once."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from launcher import UserError, cached, digest, progress, stamp

from .alignments import fitted, read_alignment
from .config import Kind
from .formats import STRUCTURE_SUFFIXES, read_structure, suffix_and_stem
from .homology import related_pairs
from .residues import Polymer
from .structure import Alignment, Chain, Structure

VERSION = 2  # of the cache's layout and of the readers


@dataclass(frozen=True)
class Entry:
    number: int  # names its files in the cache
    name: str
    file: str  # relative to the folder
    kind: Kind
    sequences: list[int]  # for each chain, its number among the library's sequences, or -1 if it has none
    chains: list[str]
    is_aligned: bool
    digest: str


class Library:
    def __init__(self, cache: Path) -> None:
        self.cache = cache
        index = json.loads((cache / "index.json").read_text(encoding="utf-8"))
        self.entries = [Entry(**values) for values in index["entries"]]
        self.related: list[list[int]] = index["related"]  # pairs of sequences
        self.faults: list[str] = index["faults"]

    @classmethod
    def of_folder(cls, folder: Path, ignored: list[str]) -> "Library":
        found = [path for path in walk(folder) if suffix_and_stem(path)[0] in (*STRUCTURE_SUFFIXES, ".a3m")]
        alignments = [path for path in found if suffix_and_stem(path)[0] == ".a3m"]
        if not (structures := sorted(set(found) - set(alignments))):
            raise UserError(f"data.path: {folder} holds no file that ends in {', '.join(STRUCTURE_SUFFIXES)} (or .gz).")

        def build(cache: Path) -> None:
            faults: list[str] = []
            store(cache, _read_all(folder, structures, alignments, ignored, faults), faults)

        names = [str(path) for path in found]
        return cls(cached("fold", [VERSION, names, stamp(filter(Path.exists, found)), sorted(ignored)], build))

    def load(self, entry: Entry, with_alignments: bool = True) -> Structure:
        structure = Structure.load(self.cache / f"{entry.number}.npz", entry.name)
        if not entry.is_aligned or not with_alignments:
            return structure
        with np.load(self.cache / f"{entry.number}-alignments.npz") as stored:
            by_entity = {int(entity): Alignment(*stored[entity]) for entity in stored}
        chains = zip(structure.chains, structure.entities.tolist(), strict=True)
        return Structure(entry.name, [replace(chain, alignment=by_entity.get(entity)) for chain, entity in chains])


def walk(folder: Path) -> list[Path]:
    """All files but hidden ones, through links and with each folder once. A file stands for itself."""
    found, visited = [folder] if folder.is_file() else [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return found


def store(cache: Path, structures: Iterable[tuple[str, Structure]], faults: list[str]) -> None:
    """Fills a library's folder from structures and the names of their files."""
    entries: list[Entry] = []
    numbers: dict[tuple[int, ...], int] = {}
    for number, (file, structure) in enumerate(structures):
        structure.save(cache / f"{number}.npz")
        chains = structure.chains
        stacked: dict[str, Any] = {
            str(e): np.stack(rows) for e in sorted(set(structure.entities)) if (rows := chains[e].alignment)
        }
        if stacked:
            np.savez(cache / f"{number}-alignments.npz", **stacked)
        keys = [_modelled(one) if len(one) > 1 and not one.component else None for one in chains]
        sequences = [numbers.setdefault(key, len(numbers)) if key else -1 for key in keys]
        arrays = (structure.joined("tokens"), structure.coords, *stacked.values())
        names, content = [chain.name for chain in chains], digest(arrays)[:16]
        entries.append(Entry(number, structure.name, file, structure.kind, sequences, names, bool(stacked), content))
    related = related_pairs([np.array(tokens) for tokens in numbers])
    index = {"entries": [asdict(entry) for entry in entries], "related": related, "faults": faults}
    (cache / "index.json").write_text(json.dumps(index), encoding="utf-8")


def _modelled(chain: Chain) -> tuple[int, ...]:
    """Its tokens without the ends that were not seen, since a purification tag there would relate any two proteins."""
    seen = np.flatnonzero(np.isfinite(chain.coords[..., 0]).any(1))
    return tuple(chain.tokens[seen[0] : seen[-1] + 1]) if len(seen) else ()


def _read_all(
    folder: Path, files: list[Path], alignments: list[Path], ignored: list[str], faults: list[str]
) -> Iterator[tuple[str, Structure]]:
    by_name = defaultdict(list)
    for path in alignments:
        by_name[suffix_and_stem(path)[1].lower()].append(path)
    stems = {suffix_and_stem(path)[1].lower() for path in files}
    for path in progress(files, "Reading structures"):
        try:
            structure = read_structure(path, ignored)
        except UserError as error:
            faults.append(str(error))
            continue
        for name in dict.fromkeys([*(f"{structure.name}_{one.name}" for one in structure.polymers), structure.name]):
            if candidates := by_name.get(name.lower()):
                # Large entries have both a chain A and a chain a.
                exact = [one for one in candidates if suffix_and_stem(one)[1] == name]
                nearest = max(exact or candidates, key=lambda one: len(os.path.commonpath([one, path])))
                try:
                    structure = _with_alignment(structure, nearest)
                except UserError as error:
                    # 1abc_A.a3m is that of 1abc_A.pdb, if there is one, and only perhaps that of 1abc.pdb.
                    if name == structure.name or name.lower() not in stems:
                        faults.append(str(error))
        yield path.name if path == folder else path.relative_to(folder).as_posix(), structure


def _with_alignment(structure: Structure, path: Path) -> Structure:
    """Gives it to every chain that it fits and that has none yet."""
    kinds: set[Polymer] = {chain.kind for chain in structure.chains if chain.kind != "ligand"}
    alignment = read_alignment(path, kinds.pop() if len(kinds) == 1 else None)
    molecules = {entity: structure.chains[entity] for entity in structure.entities}
    fits = {entity: fitted(alignment, chain) for entity, chain in molecules.items() if not chain.component}
    if not any(fits.values()):
        raise UserError(f"The first row of {path} is not the sequence of a chain of {structure.name}.")
    chains = zip(structure.chains, structure.entities, strict=True)
    return Structure(structure.name, [replace(one, alignment=one.alignment or fits.get(e)) for one, e in chains])
