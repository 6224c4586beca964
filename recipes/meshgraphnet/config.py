"""The recipe's own keys. Their defaults are the reference method's."""

from dataclasses import dataclass, field
from typing import Literal

from launcher import Config, DataConfig, setting


@dataclass(kw_only=True)
class EmbeddedConfig:
    train: int = setting(48, "Trajectories to solve for training, each with its own geometry.", at_least=1)
    val: int = setting(8, "Trajectories for validation.", at_least=0)
    test: int = setting(24, "Trajectories for testing. One wake out of phase would sway fewer.", at_least=0)
    frames: int = setting(400, "Frames in each, 0.01 s apart.", at_least=2)
    spacing: float = setting(0.0335, "The typical edge length, in metres.", at_least=0.005, at_most=0.08)
    start: Literal["stokes", "impulsive", "both"] = setting(
        "both", "Start from creeping flow, from fluid at rest as DeepMind's data does, or from each in turn."
    )
    seed: int = setting(0, "Decides the geometries and inflows.", at_least=0)


@dataclass(kw_only=True)
class FlowDataConfig(DataConfig):
    velocity_field: str | None = setting(None, "The velocity's name in VTU and XDMF files, if it is an unusual one.")
    noise: float = setting(0.02, "σ of the noise on the input velocity, in the data's units.", at_least=0)
    relative_noise: bool = setting(False, "Take `data.noise` as a share of each frame's top speed, in any units.")
    noise_spread: float = setting(1.0, "Draw each example's σ log-uniformly, down to this many times less.", at_least=1)
    bursts: float = setting(0.0, "The share of examples with a patch of strong noise.", at_least=0, at_most=1)
    mirror: bool = setting(False, "Also train on each flow mirrored in y. Wrong if a force acts along y.")
    rotation: float = setting(0.0, "Turn each example by up to this many degrees. Wrong under gravity.", at_least=0)
    pace: float = setting(1.0, "Rescale each example to run up to this many times faster or slower.", at_least=1)
    quick_trajectories: int = setting(4, "How many trajectories an evaluation during training uses.", at_least=1)
    embedded: EmbeddedConfig = field(default_factory=EmbeddedConfig)


@dataclass(kw_only=True)
class ModelConfig:
    features: Literal["reference", "physics"] = setting(
        "reference", "`physics` adds the nearest wall and the momentum equation's terms, which the decoder gates."
    )
    blocks: int = setting(15, "Rounds of message passing.", at_least=1)
    width: int = setting(128, "Of the nodes' and edges' latent vectors.", at_least=2)
    hidden_width: int | None = setting(None, "Of each MLP's hidden layers. Unset, `model.width`.", at_least=1)
    hidden_layers: int = setting(2, "In each MLP.", at_least=1)
    activation: Literal["relu", "silu", "gelu", "tanh"] = setting("relu", "In each MLP.")
    loss: Literal["mse", "l1"] = setting("mse", "On the normalised outputs of normal and outflow nodes.")
    pressure_weight: float = setting(1.0, "The pressure's weight in the loss, beside 1 for each velocity.", at_least=0)
    concat_trick: bool = setting(True, "Project the nodes before gathering them to the edges. Saves time and memory.")
    checkpoint_segments: int = setting(0, "Keep activations only between this many runs of blocks.", at_least=0)
    recompute_activations: bool = setting(False, "Compute activation functions again in the backward pass.")


@dataclass(kw_only=True)
class SampleConfig:
    trajectory: int = setting(0, "Which trajectory of a TFRecord or of the held-out data, from 0.", at_least=0)
    start: int = setting(0, "The frame to start from, from 0.", at_least=0)
    steps: int | None = setting(None, "Unset, to the end of the input, or 200 from a single frame.", at_least=1)
    inflow: float | None = setting(None, "Start from rest with a parabolic inflow of this peak speed.", above=0)


@dataclass(kw_only=True)
class FlowConfig(Config):
    data: FlowDataConfig = field(default_factory=FlowDataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    sample: SampleConfig = field(default_factory=SampleConfig)
