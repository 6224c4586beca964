"""What a researcher writes. Only `build_model`, `training_set` and `loss` are required."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, get_args

from torch import Tensor
from torch.utils.data import default_collate

from .config import Config
from .contract import call
from .randomness import Draw, Draws
from .sums import Mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

C = TypeVar("C", bound=Config)
T = TypeVar("T")


class Examples(Sized, Protocol):
    """A list, a range or a map-style dataset."""

    def __getitem__(self, index: int, /) -> Any: ...


class Lazy(Sequence[T]):
    """`make` of each item, worked out whenever it is asked for."""

    def __init__(self, make: Callable[[Any], T], items: Sequence[Any]) -> None:
        self.make, self.items = make, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return Lazy(self.make, self.items[index]) if isinstance(index, slice) else self.make(self.items[index])


class Recipe(ABC, Generic[C]):
    config_class: ClassVar[type[Config]] = Config  # or the one in `Recipe[...]`
    presets: ClassVar[Path | None] = None  # a folder of NAME.yaml
    outputs: ClassVar[tuple[str, ...]] = ()  # the suffixes that `sample` writes; the first is the default
    state_is_exported: ClassVar[bool] = True  # false if only training needs the `state_dict`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        named = [kind for base in vars(cls).get("__orig_bases__", ()) for kind in get_args(base)]
        if "config_class" not in vars(cls) and named and isinstance(named[0], type) and named[0] is not Any:
            cls.config_class = named[0]

    def __init__(self, config: C) -> None:
        """Reads no data: `sample` must work where there is none."""
        self.config = config
        self.facts: dict[str, Any] = {}

    # Data

    @abstractmethod
    def training_set(self) -> Examples | None:
        """The items, which the engine shuffles for each epoch; or None, if `example` makes them from its draw."""

    def example(self, item: Any, draw: Draw) -> Any:
        """Loads and augments one training item. May run in a worker, so it must not read the recipe's state."""
        return item

    def collate(self, examples: list[Any]) -> Any:
        """Joins examples into a batch. The engine moves the tensors in it to the device."""
        return default_collate(examples)

    def describe(self, index: int) -> str:
        """Names an item of the training set in an error message."""
        return str(index)

    def measure(self) -> dict[str, Any]:
        """JSON values that the model needs from the data. Measured once, stored, and kept as `self.facts`."""
        return {}

    def fingerprint(self) -> Mapping[str, str]:
        """A digest for each named part of the data, so that `resume` can refuse a change."""
        return {}

    # The model and its loss

    @abstractmethod
    def build_model(self) -> Any:
        """A `torch.nn.Module` with all that is trained, from the config and `self.facts` alone."""

    def initialize(self, model: Any) -> None:
        """Fits a new model's buffers to the training data, before the first step."""

    @abstractmethod
    def loss(self, model: Any, batch: Any, draws: Draws) -> Mean:
        """A `Mean` or a `Loss` over the batch. Changes no state of the recipe's."""

    # State of the recipe's own

    def update(self, model: Any, means: Mapping[str, float], results: list[Any]) -> None:
        """Changes the recipe's state after a step that was not skipped, from the whole batch's `Loss`."""

    def periodic(self, model: Any, step: int) -> None:
        """Runs on every process after every step, skipped or not, for work at an interval of the recipe's own."""

    def state_dict(self) -> dict[str, Tensor]:
        """All that `update` and `periodic` change. Names and shapes may vary over a run."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Takes back what `state_dict` gave, on the CPU."""

    # Evaluation and sampling

    def evaluation_sets(self, split: str, quick: bool) -> Mapping[str, Examples]:
        """Named sets of ready examples from `val` or `test`. `quick` asks for less, during training."""
        return {}

    def evaluate(self, model: Any, batch: Any, draws: Draws) -> Mapping[str, Mean]:
        """Metrics over a batch. Gradients are off; `torch.enable_grad()` turns them on."""
        loss = call(self.loss, model, batch, draws)
        return {"loss": loss, **getattr(loss, "metrics", {})}

    def summarize(self, means: dict[str, float]) -> dict[str, float]:
        """Turns a whole set's means into what is reported, such as roots and ratios."""
        return means

    def pictures(self, model: Any) -> Mapping[str, "Figure"]:
        """Named figures, drawn at each evaluation during training."""
        return {}

    def charts(self, metrics: Mapping[str, float]) -> Mapping[str, "Figure"]:
        """Named figures of what `launcher eval` found, from its metrics by `SET/METRIC`."""
        return {}

    def sample(self, model: Any, source: Path | None, output: Path) -> None:
        """Writes `output`, whose suffix is among `outputs`. It replaces the user's file only if this returns."""
        raise NotImplementedError


def defines(recipe: Recipe, *methods: str) -> bool:
    """Whether it has its own version of any of these."""
    return any(getattr(getattr(recipe, name), "__func__", None) is not getattr(Recipe, name) for name in methods)
