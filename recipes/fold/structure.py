"""A structure as chains of tokens, whether it was read from a file or is still to be predicted."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .components import Component
from .config import Kind
from .residues import ATOM, CENTRE, SLOTS, TERMINAL, Polymer, decode, encode, tables


class Alignment(NamedTuple):
    tokens: np.ndarray  # (rows, length), the query first
    deletions: np.ndarray  # (rows, length): how many letters each row has before a column that the query lacks


@dataclass(frozen=True, eq=False)
class Chain:
    """A polymer with a token for each residue, or a ligand or an ion with one for each heavy atom."""

    name: str
    kind: Polymer | Literal["ligand"]
    tokens: np.ndarray  # (length,)
    positions: np.ndarray  # (length,): neighbours in a polymer are bonded if theirs differ by one
    coords: np.ndarray  # (length, SLOTS, 3), NaN where an atom was not seen
    component: Component | None = None
    alignment: Alignment | None = None
    templates: tuple["Chain", ...] = ()  # each with this chain's length
    body: int = 0  # chains of different bodies do not bind, so their relative place means nothing

    @classmethod
    def polymer(cls, name: str, kind: Polymer, sequence: str) -> "Chain":
        return cls(name, kind, encode(sequence, kind), np.arange(len(sequence)), unseen(len(sequence)))

    @classmethod
    def ligand(cls, name: str, component: Component, seen: np.ndarray | None = None) -> "Chain":
        coords = unseen(len(component.atoms))
        coords[:, CENTRE] = np.nan if seen is None else seen
        return cls(name, "ligand", ATOM + component.elements, np.zeros(len(coords), int), coords, component)

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def sequence(self) -> str:
        return self.component.name if self.component else decode(self.tokens)

    @property
    def identity(self) -> Hashable:
        """Equal for copies of one molecule."""
        return self.component.identity if self.component else self.tokens.astype(int).tobytes()

    @property
    def elements(self) -> np.ndarray:
        """(length, SLOTS), 0 where the molecule has no atom."""
        elements = tables().elements[self.tokens.clip(max=ATOM)]
        if self.component:
            elements[:, CENTRE] = self.component.elements
        else:
            elements[slice(-1) if self.kind == "protein" else slice(1, None), TERMINAL] = 0
        return elements


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    chains: list[Chain]

    def __len__(self) -> int:
        return sum(map(len, self.chains))

    @property
    def polymers(self) -> list[Chain]:
        return [chain for chain in self.chains if not chain.component]

    @property
    def kind(self) -> Kind:
        if not self.polymers:
            return "molecule"
        if any(chain.kind != "protein" for chain in self.polymers):
            return "nucleic"
        if len({chain.identity for chain in self.polymers}) > 1 or not self._has_ligand():
            return "complex" if len(self.polymers) > 1 else "protein"
        return "ligand"

    def _has_ligand(self) -> bool:
        return any(chain.component and len(chain) > 1 for chain in self.chains)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first token of each chain, and the number of tokens."""
        return np.cumsum([0, *map(len, self.chains)])

    @cached_property
    def chain_of(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.chains)), np.diff(self.starts))

    @cached_property
    def entities(self) -> np.ndarray:
        """For each chain, the first chain that is the same molecule."""
        first: dict[Hashable, int] = {}
        return np.array([first.setdefault(chain.identity, index) for index, chain in enumerate(self.chains)])

    @cached_property
    def coords(self) -> np.ndarray:
        return self.joined("coords")

    def joined(self, attribute: str) -> np.ndarray:
        return np.concatenate([getattr(chain, attribute) for chain in self.chains])

    def save(self, path: Path) -> None:
        """Without alignments and templates."""
        chains = [(one.name, one.kind, len(one), one.component and one.component.to_json()) for one in self.chains]
        is_seen = np.isfinite(self.coords[..., 0])
        arrays = {"tokens": self.joined("tokens"), "positions": self.joined("positions"), "seen": self.coords[is_seen]}
        np.savez(path, header=np.frombuffer(json.dumps(chains).encode(), np.uint8), is_seen=is_seen, **arrays)

    @classmethod
    def load(cls, path: Path, name: str) -> "Structure":
        with np.load(path) as stored:
            header, tokens, positions = json.loads(stored["header"].tobytes()), stored["tokens"], stored["positions"]
            coords = unseen(len(tokens))
            coords[stored["is_seen"]] = stored["seen"]
        chains, start = [], 0
        for chain, kind, length, values in header:
            span, component = slice(start, start + length), values and Component.from_json(values)
            chains.append(Chain(chain, kind, tokens[span], positions[span], coords[span], component))
            start += length
        return cls(name, chains)


def unseen(length: int) -> np.ndarray:
    return np.full((length, SLOTS, 3), np.nan, np.float32)
