"""Reads what to predict: a FASTA, an A3M or a job file. All is checked here, before any long work."""

import re
import string
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from launcher import UserError, log, nearest, read_text, read_yaml, require_at_most

from . import ligands
from .alignments import as_template, checked_sequence, guess_kind, read_alignment, read_records
from .formats import STRUCTURE_SUFFIXES, read_structure, suffix_and_stem
from .homology import related_pairs
from .residues import GAP, LETTERS, Polymer, decode
from .structure import Alignment, Chain, Structure
from .symmetry import Symmetry

FASTA_SUFFIXES, JOB_SUFFIXES = (".fasta", ".fa", ".faa", ".fas", ".fna", ".seq", ".txt"), (".yaml", ".yml", ".json")
POLYMERS: dict[str, Polymer] = {"proteins": "protein", "rna": "rna", "dna": "dna"}
LIGAND_SOURCES = ("smiles", "ccd", "sdf")
MOST_TEMPLATES = 4
# The lengths of the chains that lie side by side in each row, and their numbers of copies.
COLABFOLD_HEADER = re.compile(r"\s*#(\d{1,9}(?:,\d{1,9})*)[ \t]+(\d{1,9}(?:,\d{1,9})*)[ \t]*\n")
NOTHING = (None, "", "null", "~")


class Job(NamedTuple):
    structure: Structure
    symmetry: Symmetry | None = None


def read_job(path: Path, max_tokens: int) -> Job:
    suffix, name = suffix_and_stem(path)
    chains, group = _Chains(path, max_tokens), None
    if suffix in JOB_SUFFIXES:
        group = _read_sections(path, chains)
    elif suffix == ".a3m":
        _read_a3m(path, chains)
    elif suffix in FASTA_SUFFIXES:
        for record in read_records(path):
            if "-" in record.letters:
                raise UserError(f"{path}, line {record.line}: '{record.name}' has gaps. Name an alignment .a3m.")
            for letters in record.letters.split(":"):  # as ColabFold separates chains
                chains.add(chains.polymer(letters, guess_kind(letters), f"{path}, line {record.line}: '{record.name}'"))
    else:
        raise UserError(f"--input {path} must be a FASTA (.fasta), an alignment (.a3m) or a job file (.yaml).")
    if not chains:
        raise UserError(f"{path} names no molecule. Give at least one under proteins, rna, dna or ligands.")
    structure = Structure(name, _shared_among_copies(chains, path))
    return Job(structure, Symmetry.of(structure, group) if group else None)


def chain_names() -> Iterator[str]:
    letters = string.ascii_uppercase + string.ascii_lowercase + string.digits
    return ("".join(name) for size in count(1) for name in product(letters, repeat=size))


class _Chains(list[Chain]):
    """Names the chains, and refuses a job as soon as it is too large."""

    def __init__(self, path: Path, max_tokens: int) -> None:
        self.path, self.max_tokens, self.names = path, max_tokens, chain_names()

    def require_room(self, tokens: int) -> None:
        fix = "Predict a part, or raise sample.max_tokens if there is memory for its square."
        things = "or more tokens (residues, nucleotides and ligand atoms)"
        require_at_most(self.max_tokens, sum(map(len, self)) + tokens, things, self.path, fix)

    def polymer(self, letters: str, kind: Polymer, place: str, copies: int = 1) -> Chain:
        """Checks one, and does not add it yet."""
        sequence, unknown = checked_sequence(letters, kind, place), LETTERS[kind][-1]
        self.require_room(copies * len(sequence))
        if unknown in sequence:
            log.warning(f"{place} has the unknown residue {unknown}, which gets no more than its backbone.")
        return Chain.polymer("", kind, sequence)

    def add(self, chain: Chain, copies: int = 1) -> None:
        self.require_room(copies * len(chain))
        self.extend(replace(chain, name=next(self.names)) for _ in range(copies))


def _read_a3m(path: Path, chains: _Chains) -> None:
    query = read_records(path)[0].letters.replace("-", "").replace(".", "")
    whole = chains.polymer(query, guess_kind(query), f"The first row of {path}")
    tokens, deletions = _alignment(path, whole)
    lengths, copies = [len(whole)], [1]
    if header := COLABFOLD_HEADER.match(read_text(path)):
        lengths, copies = ([int(number) for number in part.split(",")] for part in header.groups())
    if sum(lengths) != len(whole) or len(lengths) != len(copies) or 0 in lengths + copies:
        raise UserError(
            f"{path}: the line that starts with # must give each chain's length and then its copies, as `#50,60 1,2`. "
            f"The first row has {len(whole)} letters."
        )
    assert whole.kind != "ligand"
    for end, length, number in zip(np.cumsum(lengths), lengths, copies, strict=True):
        span = slice(end - length, end)
        rows = (tokens[:, span] != GAP).any(1) | (len(lengths) == 1)  # the others belong to its partners
        chain = Chain.polymer("", whole.kind, whole.sequence[span])
        chains.add(replace(chain, alignment=Alignment(tokens[rows, span], deletions[rows, span])), number)


def _read_sections(path: Path, chains: _Chains) -> str | None:
    """Returns the symmetry."""
    sections = _mapping(read_yaml(path) or {}, (*POLYMERS, "ligands", "symmetry"), str(path))
    for section in (*POLYMERS, "ligands"):
        items = sections.get(section, [])
        for number, item in enumerate(items if isinstance(items, list) else [items], 1):
            place = f"{path}: item {number} of {section}"
            keys = LIGAND_SOURCES if section == "ligands" else ("sequence", "msa", "template")
            values = _mapping(item, (*keys, "copies"), place)
            copies = _text(values, "copies", place) if "copies" in values else "1"
            if not copies.isdecimal() or len(copies) > 9 or not int(copies):
                raise UserError(f"{place} has `copies: {copies}`, which must be a whole number from 1.")
            if section == "ligands":
                for chain in _ligands(values, path.parent, place):
                    chains.add(chain, int(copies))
            else:
                chain = chains.polymer(_text(values, "sequence", place), POLYMERS[section], place, int(copies))
                chains.add(_with_evidence(chain, values, path.parent, place), int(copies))
    return _text(sections, "symmetry", str(path)) if "symmetry" in sections else None


def _mapping(values: Any, keys: tuple[str, ...], place: str) -> dict[str, Any]:
    """Without its empty values."""
    if not isinstance(values, dict):
        raise UserError(f"{place} must be a mapping, with keys among {', '.join(keys)}, such as `{keys[0]}: ...`.")
    for key in values:
        if key not in keys:
            raise UserError(f"{place} has the unknown key '{key}'. {nearest(key, keys)}")
    return {key: value for key, value in values.items() if value not in NOTHING}


def _text(values: dict[str, Any], key: str, place: str) -> str:
    if key not in values:
        raise UserError(f"{place} has no `{key}`.")
    if not isinstance(values[key], str):
        raise UserError(f"{place}: `{key}` must be one value. If it starts with a bracket, put it in quotes.")
    return str(values[key])


def _file(name: Any, folder: Path, place: str) -> Path:
    """Beside the job file, or else in the working folder."""
    if not isinstance(name, str) or "\n" in name or name.startswith(">"):
        raise UserError(f"{place} needs the name of a file for `msa`, `template` or `sdf`. Save the contents as one.")
    with suppress(RuntimeError, OSError):  # the home of an unknown user, or an overlong name
        path = Path(name).expanduser()
        if found := [one for one in (folder / path, path) if one.is_file()]:
            return found[0]
    raise UserError(f"{place}: the file {folder / name} does not exist.")


def _with_evidence(chain: Chain, values: dict[str, Any], folder: Path, place: str) -> Chain:
    alignment = _alignment(_file(values["msa"], folder, place), chain) if "msa" in values else None
    names = values.get("template", [])
    paths = [_file(name, folder, place) for name in (names if isinstance(names, list) else [names])]
    require_at_most(MOST_TEMPLATES, len(paths), "templates", place, "Keep the best.")
    return replace(chain, alignment=alignment, templates=tuple(_template(path, chain) for path in paths))


def _alignment(path: Path, chain: Chain) -> Alignment:
    assert chain.kind != "ligand"
    alignment = read_alignment(path, chain.kind)
    if (query := decode(alignment.tokens[0])) != chain.sequence:
        at = next((at for at, (a, b) in enumerate(zip(query, chain.sequence, strict=False)) if a != b), None)
        cause = f"it has {len(query)} letters, and the sequence {len(chain)}"
        if at is not None:
            cause = f"it has {query[at]} at position {at + 1}, and the sequence {chain.sequence[at]}"
        raise UserError(
            f"The first row of {path} does not match its sequence: {cause}. Give that sequence's alignment."
        )
    return alignment


def _template(path: Path, chain: Chain) -> Chain:
    """The chain of the file that is most like ours."""
    if suffix_and_stem(path)[0] not in STRUCTURE_SUFFIXES:
        raise UserError(f"The template {path} must be a PDB or mmCIF file.")
    sources = [one for one in read_structure(path, assembly=False).polymers if one.kind == chain.kind]
    if not sources:
        raise UserError(f"The template {path} has no {chain.kind} chain.")

    def likeness(template: Chain) -> int:
        return int(((template.tokens == chain.tokens) & np.isfinite(template.coords[:, :3]).all((1, 2))).sum())

    template, source = max(((as_template(chain, one), one) for one in sources), key=lambda pair: likeness(pair[0]))
    log.info(f"Chain {source.name} of the template {path} has {likeness(template)} of the {len(chain)} residues")
    if not related_pairs([chain.tokens, source.tokens]):
        log.warning(f"The template {path} is not clearly related to its sequence, and may mislead the network.")
    return template


def _ligands(values: dict[str, Any], folder: Path, place: str) -> list[Chain]:
    if len(given := [key for key in LIGAND_SOURCES if key in values]) != 1:
        raise UserError(f"{place} must have exactly one of smiles, ccd and sdf. Start each ligand with a dash.")
    text = _text(values, given[0], place)
    if given == ["sdf"]:
        components = ligands.by_file(_file(text, folder, place), place)
    else:
        components = (ligands.by_code if given == ["ccd"] else ligands.by_smiles)(text, place)
    return [Chain.ligand("", component) for component in components]


def _shared_among_copies(chains: list[Chain], path: Path) -> list[Chain]:
    """A sequence that is listed twice has one alignment."""
    alignments: dict[Any, Alignment] = {}
    for chain in chains:
        if chain.alignment:
            first = alignments.setdefault(chain.identity, chain.alignment)
            if not np.array_equal(first.tokens, chain.alignment.tokens):
                raise UserError(f"{path} gives one sequence two different alignments. Keep one, and use `copies`.")
    return [replace(chain, alignment=alignments.get(chain.identity)) for chain in chains]
