"""Reads FASTA and A3M files, and lays one sequence on another."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from biotite.sequence import NucleotideSequence, ProteinSequence
from biotite.sequence.align import SubstitutionMatrix, align_optimal

from launcher import UserError, read_text

from .residues import FIRST_TOKEN, GAP, LETTERS, Polymer, decode, encode
from .structure import Alignment, Chain

MOST_ROWS = 16384  # later rows are not read
ANNOTATIONS = ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp")  # rows of HH-suite's that are no sequences
LEAST_COVERAGE = 0.9
MOST_WRONG_BASES = 0.1  # as a share of a sequence; with more, it is a protein


class Record(NamedTuple):
    name: str
    letters: str
    line: int


def read_records(path: Path) -> list[Record]:
    """A file without a header is one record. MMseqs2 ends its files in a NUL byte."""
    records: list[tuple[str, list[str], int]] = []
    for number, line in enumerate(map(str.strip, read_text(path).replace("\0", "").split("\n")), 1):
        if line.startswith(">"):
            if len(records) == MOST_ROWS:
                break
            records.append((line[1:].strip(), [], number))
        elif line and not line.startswith(("#", ";")):
            records = records or [(path.name, [], number)]
            records[-1][1].extend(line.split())
    found = [Record(name, "".join(parts), line) for name, parts, line in records if not name.startswith(ANNOTATIONS)]
    if not found:
        raise UserError(f"{path} holds no sequence. It needs a line such as '>name' and then the letters.")
    return found


def checked_sequence(letters: str, kind: Polymer, place: str) -> str:
    """In upper case, without spaces or a final stop."""
    sequence = "".join(letters.split()).upper().removesuffix("*")
    if not sequence:
        raise UserError(f"{place} has an empty sequence.")
    if wrong := re.search(f"[^{LETTERS[kind]}]", sequence):
        label = kind if kind == "protein" else kind.upper()
        raise UserError(
            f"{place} has '{wrong[0]}' at position {wrong.start() + 1}, which is no {label} letter. "
            f"Use only {''.join(sorted(LETTERS[kind]))}."
        )
    return sequence


def guess_kind(letters: str) -> Polymer:
    """A nucleic acid with a few wrong letters is still one, so that it is refused and not folded as a protein."""
    counts = Counter(re.sub(r"[*.-]", "", letters.upper()))
    bases, others = len(counts.keys() & set("ACGTU")), sum(counts[one] for one in counts.keys() - set("ACGTUN"))
    is_nucleic = bases >= 4 and others <= MOST_WRONG_BASES * counts.total() if others else bases >= 2
    if not is_nucleic and counts.keys() != {"U"}:
        return "protein"
    return "rna" if counts["U"] > counts["T"] else "dna"


def read_alignment(path: Path, kind: Polymer | None = None) -> Alignment:
    """Columns in which the query has a gap are dropped, so an aligned FASTA is read too."""
    records = read_records(path)
    kind = kind or guess_kind(records[0].letters)
    # A query has no insertions, so its case means nothing.
    records[0] = records[0]._replace(letters=records[0].letters.upper())
    table = np.full(256, FIRST_TOKEN[kind] + len(LETTERS[kind]) - 1, np.uint8)
    if kind != "protein":
        table[list(b"TU")] = FIRST_TOKEN[kind] + 3
    table[list(LETTERS[kind].encode())], table[ord("-")] = encode(LETTERS[kind], kind), GAP
    rows, deletions = [], []
    for name, letters, line in records:
        letters = letters.replace(".", "").removesuffix("*")
        if wrong := re.search("[^A-Za-z*-]", letters):
            raise UserError(f"{path}, line {line}: '{name}' has '{wrong[0]}', which is neither a letter nor a gap.")
        codes = np.frombuffer(letters.encode(), np.uint8)
        columns = np.flatnonzero(codes < ord("a"))
        rows.append(table[codes[columns]])
        deletions.append((np.diff(columns, prepend=-1) - 1).clip(max=255).astype(np.uint8))
        if len(columns) != len(rows[0]):
            raise UserError(
                f"{path}, line {line}: '{name}' has {len(columns)} columns, and the query has {len(rows[0])}. "
                "In A3M, every row has as many capitals and dashes as the first."
            )
    if not (kept := rows[0] != GAP).any():
        raise UserError(f"{path}: the first row, which is the query, is empty.")
    return Alignment(np.stack(rows)[:, kept], np.stack(deletions)[:, kept])


def counterparts(tokens: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each token, the one of `other` that a global alignment pairs it with, or -1."""
    if np.array_equal(tokens, other):
        return np.arange(len(tokens))
    if tokens[0] < FIRST_TOKEN["rna"]:
        pair = [ProteinSequence(decode(one)) for one in (tokens, other)]
        scores = SubstitutionMatrix.std_protein_matrix()
    else:
        pair = [NucleotideSequence(decode(one).replace("U", "T"), ambiguous=True) for one in (tokens, other)]
        scores = SubstitutionMatrix.std_nucleotide_matrix()
    trace = align_optimal(*pair, scores, gap_penalty=(-11, -1), terminal_penalty=False, max_number=1)[0].trace
    return trace[trace[:, 0] >= 0, 1]


def fitted(alignment: Alignment, chain: Chain) -> Alignment | None:
    """Cut to an experimental chain, or None if it is another's. Either may have tags, gaps and modified residues."""
    assert chain.kind != "ligand"
    query, unknown = alignment.tokens[0], FIRST_TOKEN[chain.kind] + len(LETTERS[chain.kind]) - 1
    if not FIRST_TOKEN[chain.kind] <= query[0] <= unknown:
        return None
    columns = counterparts(chain.tokens, query)
    is_paired, is_seen = columns >= 0, np.isfinite(chain.coords[..., 0]).any(1)
    differs = (query[columns] != chain.tokens) & (query[columns] != unknown) & (chain.tokens != unknown)
    if (is_paired & differs).any() or is_paired[is_seen].sum() < LEAST_COVERAGE * is_seen.sum():
        return None
    tokens = np.where(is_paired, alignment.tokens[:, columns], GAP).astype(np.uint8)
    tokens[0] = chain.tokens
    return Alignment(tokens, alignment.deletions[:, columns] * is_paired)


def as_template(chain: Chain, source: Chain) -> Chain:
    """The source's residues where the chain has their counterparts, and gaps elsewhere."""
    rows = counterparts(chain.tokens, source.tokens)
    coords = np.where(rows[:, None, None] >= 0, source.coords[rows], np.float32("nan"))
    return Chain(source.name, chain.kind, np.where(rows >= 0, source.tokens[rows], GAP), chain.positions, coords)
