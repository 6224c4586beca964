"""The recipe's own keys. Their defaults are the reference method's, but for the sizes, which `paper` gives."""

from dataclasses import dataclass, field
from typing import Literal

from launcher import Config, DataConfig, UserError, setting

Kind = Literal["protein", "complex", "nucleic", "ligand", "molecule"]
Layer = Literal[
    "msa_row",
    "msa_column",
    "msa_transition",
    "outer_product",
    "triangle_outgoing",
    "triangle_incoming",
    "pair_row",
    "pair_column",
    "pair_transition",
    "structure",
]
# What crystals are grown and frozen in.
ADDITIVES = "ACT BME DMS EDO EPE FMT GOL IPA MES MOH MPD P6G PEG PG4 PGE PO4 SO4 TRS UNX"


@dataclass(kw_only=True)
class DatasetConfig:
    fraction: float | None = setting(None, "Its relative share of the examples. Unset, by its size.", at_least=0)
    folder: str | None = setting(None, "A subfolder of `data.path`. Unset, all that no dataset with a folder takes.")
    kinds: list[Kind] = setting([], "The kinds of structure that it takes. Empty, all.")
    spatial: float = setting(0.5, "The share of its crops that are spatial, not contiguous.", at_least=0, at_most=1)
    negative: bool = setting(False, "Its chains do not bind. A lone chain is paired with one of another cluster.")


DATASETS = {
    "proteins": DatasetConfig(fraction=0.4, kinds=["protein"], spatial=0.0),
    "complexes": DatasetConfig(fraction=0.2, kinds=["complex"], spatial=0.8),
    "nucleic": DatasetConfig(fraction=0.1, kinds=["nucleic"], spatial=0.8),
    "ligands": DatasetConfig(fraction=0.25, kinds=["ligand"], spatial=1.0),
    "molecules": DatasetConfig(fraction=0.05, kinds=["molecule"], spatial=1.0),
    "negatives": DatasetConfig(fraction=0.0, kinds=["protein"], spatial=0.0, negative=True),
}


@dataclass(kw_only=True)
class FoldDataConfig(DataConfig):
    datasets: dict[str, DatasetConfig] = setting(DATASETS, "By name. One that finds no structure is left out.")
    strict: bool = setting(False, "Make any structure or alignment that cannot be used an error.")
    ignore: list[str] = setting(ADDITIVES.split(), "Ligands to leave out, by their code.")
    held_out: float = setting(
        0.1, "The share of clusters for validation, and again for testing.", at_least=0, below=0.5
    )
    crop: int = setting(256, "Tokens in a training example.", at_least=8)
    eval_crop: int = setting(384, "A larger structure is evaluated on a fixed crop of this size.", at_least=8)
    quick_examples: int = setting(32, "How many of each set an evaluation during training uses.", at_least=1)
    aligned_weight: float = setting(1.0, "Draw a chain with an alignment this many times more often.", above=0)
    msa_rows: int = setting(128, "Rows of the masked alignment, the query included.", at_least=1)
    extra_rows: int = setting(1024, "Rows of the extra alignment, if a block uses it.", at_least=1)
    masked: float = setting(0.15, "The share of the alignment that training masks.", at_least=0, at_most=1)
    covariance_rows: int = setting(1024, "The most rows that the covariance input is computed from.", at_least=2)
    thinning: float = setting(1.0, "Train on as few as this share of those rows.", above=0, at_most=1)
    templates: int = setting(4, "The most templates for a chain.", at_least=0)
    templated: float = setting(0.5, "The share of training examples with templates.", at_least=0, at_most=1)
    embedded: int = setting(2000, "Without `data.path`, the most dictionary entries of each kind.", at_least=3)


@dataclass(kw_only=True)
class BlockConfig:
    layers: list[Layer] = setting([], "In the order that they run.")
    repeat: int = setting(1, "How many such blocks, each with its own weights.", at_least=0)
    extra: bool = setting(False, "Its layers work on the extra alignment in place of the masked one.")


@dataclass(kw_only=True)
class ModelConfig:
    blocks: list[BlockConfig] = setting([], "The network, from first to last.")
    msa_width: int = setting(256, "Of the alignment track.", at_least=4)
    extra_width: int = setting(64, "Of the extra alignment.", at_least=4)
    pair_width: int = setting(192, "Of the pair track.", at_least=4)
    state_width: int = setting(64, "Of each token's state in the structure track.", at_least=4)
    template_width: int = setting(64, "Of a template's pairs.", at_least=4)
    template_blocks: int = setting(2, "Rounds of attention over each template's pairs.", at_least=0)
    msa_heads: int = setting(8, "Of attention over the alignment.", at_least=1)
    pair_heads: int = setting(6, "Of attention over the pairs.", at_least=1)
    head_width: int = setting(32, "Of each attention head.", at_least=1)
    triangle_width: int = setting(32, "Of a triangle multiplication's product.", at_least=1)
    outer_width: int = setting(16, "Of each factor of the outer product.", at_least=1)
    edge_width: int = setting(64, "Of the pairs inside a structure layer.", at_least=4)
    expansion: int = setting(2, "How many times wider a transition is inside.", at_least=1)
    relaxations: int = setting(4, "Rounds in which a structure layer moves its frames.", at_least=1)
    covariance: bool = setting(False, "Give the pairs the alignment's direct couplings.")
    window: int = setting(0, "Give each residue the profiles of this many neighbours on either side.", at_least=0)
    cycles: int = setting(4, "The most passes through the network. Training draws their number.", at_least=1)
    checkpoint: bool = setting(False, "Compute each block again in the backward pass, to save memory.")

    def __post_init__(self) -> None:
        if not any("structure" in block.layers for block in self.blocks if block.repeat):
            raise UserError("model.blocks has no `structure` layer. Add a block such as {layers: [structure]}.")


@dataclass(kw_only=True)
class WeightsConfig:
    distance: float = setting(1.0, "Cross-entropy of the distance map.", at_least=0)
    omega: float = setting(1.0, "Of the dihedral Cα-Cβ-Cβ-Cα.", at_least=0)
    theta: float = setting(1.0, "Of the dihedral N-Cα-Cβ-Cβ.", at_least=0)
    phi: float = setting(1.0, "Of the angle Cα-Cβ-Cβ.", at_least=0)
    masked_msa: float = setting(3.0, "Of the masked letters.", at_least=0)
    backbone_fape: float = setting(5.0, "Frame-aligned point error of the backbone, over all blocks.", at_least=0)
    atom_fape: float = setting(10.0, "Of all atoms, from backbone, side-chain and ligand frames.", at_least=0)
    torsion: float = setting(10.0, "Squared error of the torsions on the unit circle.", at_least=0)
    plddt: float = setting(0.1, "Cross-entropy of the predicted lDDT.", at_least=0)
    pae: float = setting(0.05, "Of the predicted aligned error.", at_least=0)
    bond: float = setting(0.0, "Error of the polymers' bonds and angles.", at_least=0)
    clash: float = setting(0.0, "Overlap of atoms that are not bonded.", at_least=0)
    hydrogen_bond: float = setting(0.0, "Error of the truth's hydrogen bonds.", at_least=0)
    ligand_geometry: float = setting(0.0, "Error of the ligands' bonds, angles, planes and hands.", at_least=0)
    springs: float = setting(1.0, "Misfit of the structure layers' springs to the truth.", at_least=0)

    def __post_init__(self) -> None:
        if not any(vars(self).values()):
            raise UserError("All of loss.weights are 0, so there is nothing to learn. Raise one.")


@dataclass(kw_only=True)
class LossConfig:
    weights: WeightsConfig = field(default_factory=WeightsConfig)
    clamp_within: float = setting(10.0, "FAPE's ceiling within a chain, in Å.", above=0)
    clamp_between: float = setting(30.0, "FAPE's ceiling between chains, in Å.", above=0)
    unclamped: float = setting(0.1, "The share of examples without a ceiling.", at_least=0, at_most=1)


@dataclass(kw_only=True)
class SampleConfig:
    refine: bool = setting(True, "Fit the structure to the predicted maps, and mend its bonds and clashes.")
    steps: int = setting(200, "Of each stage of that refinement.", at_least=1)
    max_tokens: int = setting(1000, "Refuse a larger job. Memory grows with the square of this.", at_least=1)


@dataclass(kw_only=True)
class FoldConfig(Config):
    data: FoldDataConfig = field(default_factory=FoldDataConfig)
    model: ModelConfig = field(default_factory=lambda: ModelConfig(blocks=[BlockConfig(layers=["structure"])]))
    loss: LossConfig = field(default_factory=LossConfig)
    sample: SampleConfig = field(default_factory=SampleConfig)
