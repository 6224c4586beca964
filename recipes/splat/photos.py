"""Turns a capture's files into pinhole views: decodes, scales down and undistorts each photo."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from launcher import UserError, progress, require_at_most, tell_once

from .cameras import Camera, pixel_centres
from .capture import Capture, split_evenly
from .config import CaptureConfig
from .layout import Frame, Layout
from .lenses import Lens, zoom_to_fit

MOST_PIXELS = 10**9  # of all photos once they are scaled down, at 4 bytes each


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"The photo {path} cannot be read: {error}. Replace it, or remove it to leave it out."
        ) from None


def size_of(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size


def develop(name: str, layout: Layout, config: CaptureConfig, split: str, longest: int) -> Capture:
    frames = layout.frames
    sizes = [size_of(frame.photo) for frame in frames]
    pixels = sum(math.prod(_fitted(size, longest)) for size in sizes)
    require_at_most(MOST_PIXELS, pixels, "pixels in its scaled photos", name, "Lower data.max_size.")
    if max(largest := max(sizes, key=max)) > longest:
        key = "data.max_size" if longest == config.max_size else "data.train_size"
        before, after = ("{} × {}".format(*size) for size in (largest, _fitted(largest, longest)))
        tell_once(f"{name}: Photos are scaled down from {before} to {after}, as {key} is {longest}.")
    views = [_view(frame, longest) for frame in progress(frames, f"Reading the photos of {name}")]

    marked = {
        mark: [view for view, frame in enumerate(frames) if frame.split == mark] for mark in ("train", "val", "test")
    }
    context, held_out = (
        marked["train"],
        marked.get(split if split != "train" else "val") or marked["val"] or marked["test"],
    )
    is_marked = bool(context and held_out)
    if not is_marked:
        context, held_out = split_evenly(len(frames), config.hold_out_every)
    capture = Capture(
        name=name,
        cameras=[camera for camera, _ in views],
        photos=[photo for _, photo in views],
        points=layout.points,
        colours=layout.colours,
        context=context,
        held_out=held_out,
        split_by="files" if is_marked else "us",
        photo_names=[frame.name for frame in frames],
        folder=layout.folder,
    )
    if len(layout.points) and not any(camera.project(layout.points[:10_000])[2].any() for camera in capture.cameras):
        tell_once(
            f"{name}: No camera sees the points. Are they in other coordinates? Try model.initializer.name=random.",
            is_warning=True,
        )
    return capture.normalized()


def _fitted(size: tuple[int, int], longest: int) -> tuple[int, int]:
    factor = min(1, longest / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _has_shape(size: tuple[int, int], lens: Lens) -> bool:
    """Whether a photo can be the lens's picture scaled, give or take rounding."""
    return abs(size[0] * lens.height - size[1] * lens.width) <= max(2, 0.01 * max(size)) * max(lens.width, lens.height)


def _view(frame: Frame, longest: int) -> tuple[Camera, np.ndarray]:
    with _opened(frame.photo) as image:
        size = image.size
        image.draft(None, _fitted(size, 4 * longest))  # a JPEG decodes much faster at a fraction of its size
        shrunk = round(size[0] / image.width)
        # COLMAP takes pixels as they are stored, so a turn in the EXIF counts only if the camera's shape asks for it.
        if not _has_shape(size, frame.lens) and (turned := ImageOps.exif_transpose(image)).size != image.size:
            image, size = turned, size[::-1]
        if not _has_shape(size, frame.lens):
            raise UserError(
                f"The photo {frame.photo} is {size[0]} × {size[1]}, and its camera {frame.lens.width:g} × "
                f"{frame.lens.height:g}. Use the photos that the cameras were found for: scaled, but not cut or turned."
            )
        if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey, not scale them
            image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
        box, size = (0, 0, size[0] / shrunk, size[1] / shrunk), _fitted(size, longest)
        photo = np.array(image.convert("RGBA").convert("RGBa").resize(size, Image.Resampling.LANCZOS, box))
    lens, zoom = frame.lens.resized(*size), 1.0
    if not lens.is_pinhole:
        photo, zoom = _undistorted(photo, lens, frame.name)
    return Camera(frame.rotation, frame.position, zoom * lens.fx, zoom * lens.fy, lens.cx, lens.cy, *size), photo


def _undistorted(photo: np.ndarray, lens: Lens, name: str) -> tuple[np.ndarray, float]:
    if (zoom := zoom_to_fit(lens)) is None:
        raise UserError(f"The distortion of {name}, {dict(lens.terms)}, cannot be undone. Calibrate its camera again.")
    plane = (pixel_centres(photo.shape[1], photo.shape[0]) - (lens.cx, lens.cy)) / (zoom * lens.fx, zoom * lens.fy)
    places = np.moveaxis(lens.pixels(plane)[..., ::-1] - 0.5, 2, 0)
    channels = [ndimage.map_coordinates(channel, places, float, mode="nearest") for channel in np.moveaxis(photo, 2, 0)]
    return np.stack(channels, 2).round().clip(0, 255).astype(np.uint8), zoom
