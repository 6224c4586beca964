"""The captures of each split, procedural or the user's. Each is made or read when it is first needed."""

from collections import OrderedDict
from functools import cached_property
from pathlib import Path

from launcher import UserError, digest, progress

from . import embedded, formats, index, photos
from .capture import Capture
from .config import CaptureConfig

BYTES_KEPT = 2 * 10**9  # of photos; bounds the memory, whatever the size of the dataset


class Library:
    """The user's captures are in every split: training sees their context views, and evaluation scores the others."""

    def __init__(self, config: CaptureConfig) -> None:
        self.config = config
        self.kept: OrderedDict[tuple[str, int, int], Capture] = OrderedDict()

    @cached_property
    def index(self) -> index.Index:
        return index.read(Path(self.config.index)) if self.config.index else {}

    @cached_property
    def folders(self) -> dict[str, Path]:
        found = formats.find_captures(Path(str(self.config.path)))
        if self.config.index:
            index.require_any(self.index, list(found), self.config.index)
            index.tell_unnamed(self.index, list(found))
        return {name: path for name, path in found.items() if self.index.get(name, ()) is not None}

    def names(self, split: str) -> list[str]:
        if self.config.path:
            return list(self.folders)
        return [f"{split}_{number}" for number in range(getattr(self.config.embedded, split))]

    def load(self, split: str, number: int, is_small: bool = False) -> Capture:
        """`is_small` asks for the size that training uses."""
        size = min(self.config.max_size, self.config.train_size) if is_small else self.config.max_size
        key = split, number, size
        if key not in self.kept:
            if self.config.path:
                name = self.names(split)[number]
                capture = photos.develop(name, formats.read(self.folders[name]), self.config, split, size)
            else:
                capture = embedded.scene(self.config.embedded, split, number)
            self.kept[key] = index.apply(self.index, capture)
            while len(self.kept) > 1 and sum(one.bytes for one in self.kept.values()) > BYTES_KEPT:
                self.kept.popitem(last=False)
        self.kept.move_to_end(key)
        return self.kept[key]

    def digests(self) -> dict[str, str]:
        """Reads every model, so a broken one is found before training starts."""
        settings = {"the index": self.index, "data.embedded": None if self.config.path else self.config.embedded}
        digests = {name: digest([value]) for name, value in settings.items()}
        for name in progress(self.folders if self.config.path else {}, "Reading the captures"):
            layout = formats.read(self.folders[name])
            if len(layout.frames) < 3:
                raise UserError(
                    f"{name} has {len(layout.frames)} photos. Training needs 3: a context view, a target and one to "
                    "hold out. Remove the capture from data.path."
                )
            parts: list[object] = [layout.points, layout.colours]
            for label, photo, *camera in layout.frames:
                parts += [label, photo.stat().st_size, *camera]
            digests[f"the capture {name}"] = digest(parts)
        return digests
