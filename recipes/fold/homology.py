"""Finds the related pairs among many sequences."""

import math
from collections.abc import Iterable, Iterator

import numba
import numpy as np
from biotite.sequence.align import SubstitutionMatrix
from scipy.sparse import csr_array

from launcher import progress

from .residues import FIRST_TOKEN, GAP, LETTERS, decode

# Up to this many sequences, all pairs are aligned. Of more, each is aligned with those that share most words with it.
MOST_IN_FULL, LEAST_CANDIDATES = 2000, 256
SIMILAR_LETTERS = ("AST", "C", "DEN", "FWY", "G", "H", "ILMV", "KQR", "P", "X")
PROTEIN_WORD, NUCLEIC_WORD = 4, 7
GAP_OPEN, GAP_EXTEND = 12, 1
# Karlin and Altschul's constants for BLOSUM62 with these gaps, and the chance of a false pair.
LAMBDA, K, E_VALUE = 0.267, 0.041, 1e-5
NEAR_COPY = 0.7  # of the shorter's score against itself: the test for nucleic acids and short peptides


def related_pairs(sequences: list[np.ndarray]) -> list[tuple[int, int]]:
    """Of token arrays, by index, the lower first."""
    scores, pairs = _scores(), set()
    own = [int(scores[tokens, tokens].sum()) for tokens in sequences]
    for index, others in enumerate(progress(_candidates(sequences), "Comparing sequences", len(sequences))):
        for other in others:
            first, second = sequences[index], sequences[other]
            needed = NEAR_COPY * max(min(own[index], own[other]), 1)
            if min(len(first), len(second)) < 12:  # so short a stretch turns up in long chains by chance
                needed = NEAR_COPY * max(own[index], own[other], 1)
            if first[0] < FIRST_TOKEN["rna"]:
                needed = min(needed, math.log(K * len(first) * len(second) / E_VALUE) / LAMBDA)
            if other != index and local_score(first, second, scores) >= needed:
                pairs.add((min(index, other), max(index, other)))
    return sorted(pairs)


def _candidates(sequences: list[np.ndarray]) -> Iterator[Iterable[int]]:
    """For each, those to align it with. Remote relatives share few words, so words decide only where they must."""
    if len(sequences) <= MOST_IN_FULL:
        yield from map(range, range(len(sequences)))
        return
    words, count = _words(sequences), max(MOST_IN_FULL**2 // (2 * len(sequences)), LEAST_CANDIDATES)
    sizes, transposed = np.sqrt(np.diff(words.indptr) + 1), words.T.tocsr()
    for index in range(len(sequences)):
        shared = (words[[index]] @ transposed).toarray()[0] / sizes
        yield np.argsort(-shared, kind="stable")[:count].tolist()


def _scores() -> np.ndarray:
    """By token: BLOSUM62 for amino acids, 5 for the same base in RNA or DNA, and -4 for all else."""
    blosum, letters = SubstitutionMatrix.std_protein_matrix(), LETTERS["protein"]
    scores = np.full((GAP, GAP), -4, np.int64)
    scores[: len(letters), : len(letters)] = [[blosum.get_score(a, b) for a in letters] for b in letters]
    for base in range(4):
        alike = [FIRST_TOKEN["rna"] + base, FIRST_TOKEN["dna"] + base]
        scores[np.ix_(alike, alike)] = 5
    return scores


def _words(sequences: list[np.ndarray]) -> csr_array:
    """Which words each sequence has, (sequences, words)."""
    alike = str.maketrans({letter: group[0] for group in SIMILAR_LETTERS for letter in group})
    numbers: dict[str, int] = {}
    rows = []
    for tokens in sequences:
        is_protein = tokens[0] < FIRST_TOKEN["rna"]
        text = decode(tokens).translate(alike) if is_protein else decode(tokens).replace("U", "T")
        size = PROTEIN_WORD if is_protein else NUCLEIC_WORD
        starts = range(max(len(text) - size + 1, 1))
        rows.append(sorted({numbers.setdefault(text[start : start + size], len(numbers)) for start in starts}))
    columns = np.concatenate(rows)
    return csr_array((np.ones(len(columns), np.float32), columns, np.cumsum([0, *map(len, rows)])))


@numba.njit(cache=True)
def local_score(first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> int:
    """Smith and Waterman's, with affine gaps. Several times faster than an aligner that keeps the path."""
    above, gaps_above = np.zeros(len(second), np.int64), np.zeros(len(second), np.int64)
    best = 0
    for token in first:
        diagonal = left = gap_left = 0
        for column in range(len(second)):
            gaps_above[column] = max(gaps_above[column] - GAP_EXTEND, above[column] - GAP_OPEN)
            gap_left = max(gap_left - GAP_EXTEND, left - GAP_OPEN)
            left = max(0, diagonal + scores[token, second[column]], gaps_above[column], gap_left)
            diagonal, above[column] = above[column], left
            best = max(best, left)
    return best
