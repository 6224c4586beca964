"""The recipe's own keys."""

from dataclasses import dataclass, field
from typing import Literal

from launcher import Config, DataConfig, UserError, setting


@dataclass(kw_only=True)
class SeriesDataConfig(DataConfig):
    embedded: Literal["weather", "sines"] = setting("weather", "The series that is used if `data.path` is unset.")
    window: int | None = setting(
        None, "Rows that the model sees at once. Unset, 48, or fewer for a short table.", at_least=4, at_most=512
    )
    missing: list[str] = setting([], "Values that mean a gap, such as -200.")
    ignore: list[str] = setting([], "Columns of numbers to pass through, and neither learn nor fill.")
    val: str = setting("0.1", "The validation part: its share of the rows, or the date that it starts at.")
    test: str = setting("0.1", "The test part, which comes last: its share, which may be 0, or its first date.")
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark, if the table leaves it open.")
    day_first: bool | None = setting(None, "Whether 01/02/2024 is in February, if the table leaves it open.")
    eval_rows: int = setting(5000, "How many rows of a part `launcher eval` scores at most.", at_least=4)


@dataclass(kw_only=True)
class ModelConfig:
    name: Literal["residual", "diffusion_ts"] = setting("residual", "Our model, or the reference method.")
    width: int = setting(32, "Of the hidden vectors.", at_least=4)
    encoder_blocks: int = setting(4, "Blocks that read the window.", at_least=1)
    decoder_blocks: int = setting(2, "Blocks that give the denoised window.", at_least=1)
    heads: int = setting(4, "Diffusion-TS: attention heads.", at_least=1)
    diffusion_steps: int = setting(500, "Diffusion-TS: noise levels in training.", at_least=2)

    def __post_init__(self) -> None:
        if self.name == "diffusion_ts" and self.width % (2 * self.heads):
            raise UserError(f"model.width is {self.width}, and must be a multiple of twice model.heads.")


@dataclass(kw_only=True)
class SampleConfig:
    task: Literal["impute", "forecast", "generate", "control"] = setting("impute", "What to write.")
    horizon: int | None = setting(None, "forecast: new rows. Unset, half a window.", at_least=1)
    count: int = setting(10, "generate and control: how many series.", at_least=1)
    length: int | None = setting(None, "generate and control: rows in each. Unset, one window.", at_least=1)
    controls: str | None = setting(None, "control: a YAML file of anchors and segments.")
    add_rows: bool = setting(False, "Write a new row for each timestamp that the input leaves out.")
    intervals: bool = setting(False, "Also write NAME.lower and NAME.upper, calibrated on the validation part.")
    level: float = setting(0.8, "The share of true values that an interval should hold.", above=0, below=1)
    keep_draws: bool = setting(False, "Also write NAME.draws, with `sample.draws` possible versions of the table.")
    flags: bool = setting(False, "Also write NAME.flags, with 1 in each cell that was filled and 0 in the others.")
    draws: int = setting(8, "For `keep_draws`, for CRPS, and for Diffusion-TS's median.", at_least=2)
    overlap: int = setting(4, "How many shifted windows cover each row.", at_least=1)
    steps: int = setting(8, "Denoising steps of a draw.", at_least=1)
    sampler: Literal["ddim", "ancestral"] = setting("ddim", "Diffusion-TS: `ancestral` visits every noise level.")
    coef: float = setting(0.01, "Diffusion-TS: the guidance's penalty on leaving a step's mean.", at_least=0)
    step_size: float = setting(0.05, "Diffusion-TS: the guidance's step size.", at_least=0)

    def __post_init__(self) -> None:
        if self.task == "control" and self.controls is None:
            raise UserError("sample.task=control needs sample.controls=FILE.")
        if self.task != "control" and self.controls is not None:
            raise UserError("sample.controls is only used with sample.task=control. Add that.")


@dataclass(kw_only=True)
class SeriesConfig(Config):
    data: SeriesDataConfig = field(default_factory=SeriesDataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    sample: SampleConfig = field(default_factory=SampleConfig)
