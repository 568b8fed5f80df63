"""Decodes an image file of any size and mode to a square RGB array."""

import warnings
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from experiments.errors import InputError

MAX_PIXELS = 80_000_000
CROP_FRACTION = 0.95  # Of a photograph's shorter side, as timm specifies for its weights.
BACKGROUND_TOLERANCE = 24  # In 8-bit levels. It absorbs compression artifacts.
MAX_BORDER_FOREGROUND = 0.05  # Above this fraction of the border, the background is not uniform.
OVERSAMPLING = 8  # An image is reduced to this multiple of the output size as early as possible.


class Preprocessing(NamedTuple):
    """How images are prepared for a network. Model files use these field names.

    Attributes:
        size: The side of the output square, in pixels.
        trim: Whether to crop a uniform background away.
        crop: Whether a photograph gives its central square. Otherwise it is stretched.
    """

    size: int
    trim: bool = False
    crop: bool = False


def decode_image(content: bytes, preprocessing: Preprocessing) -> np.ndarray:
    """Return the first frame of an image file as a (size, size, 3) array of uint8."""
    size, trim, crop = preprocessing
    # Pillow warns about corrupt EXIF data.
    with warnings.catch_warnings(action="ignore"), _open_image(content) as stored:
        if stored.width * stored.height > MAX_PIXELS:
            raise InputError(f"expected at most {MAX_PIXELS:,} pixels, got {stored.size}")
        stored.draft(None, (OVERSAMPLING * size,) * 2)  # Decodes a large JPEG at a smaller scale.
        image = _convert_for_display(stored)
    trimmed = _trim_background(image, OVERSAMPLING * size) if trim else image
    if crop and trimmed is image:
        bleed = (1 - CROP_FRACTION) / 2
        resized = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, bleed)
    else:
        resized = trimmed.resize((size, size), Image.Resampling.LANCZOS, reducing_gap=3)
    return np.asarray(resized.convert("RGB"))


def _open_image(content: bytes) -> Image.Image:
    try:
        return Image.open(BytesIO(content))
    except Image.UnidentifiedImageError:  # Some corrupt EXIF data makes Pillow reject a whole JPEG.
        return Image.open(BytesIO(content.replace(b"Exif\0\0", b"None\0\0")))


def _convert_for_display(image: Image.Image) -> Image.Image:
    """Return mode L or RGB, as a viewer shows it: upright, in 8 bits, and composited on white."""
    image.load()
    with suppress(Exception):  # Corrupt EXIF data raises many types, and viewers ignore it.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these modes at 255.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
            white = 65535.0
        else:  # Floats and 32-bit integers have no standard white level.
            maximum = float(levels.max())
            white = next((level for level in (1, 255, 65535) if maximum <= level), maximum)
        return Image.fromarray((levels * (255 / white)).clip(0).round().astype(np.uint8))
    if image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _trim_background(image: Image.Image, max_size: int) -> Image.Image:
    """Return the foreground, centered with a margin; or `image` if it has no uniform background.

    A narrow foreground is padded only halfway to a square, which keeps some of its aspect ratio.
    """
    levels = np.asarray(image)
    border = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
    background = np.atleast_1d(np.sort(border, axis=0)[len(border) // 2]).tolist()
    border_differences = np.abs(border.reshape(len(border), -1) - np.array([background]))
    if np.mean(border_differences > BACKGROUND_TOLERANCE) > MAX_BORDER_FOREGROUND:
        return image
    is_foreground = np.abs(np.arange(256) - np.array(background)[:, None]) > BACKGROUND_TOLERANCE
    box = image.point(is_foreground.ravel().astype(int).tolist()).getbbox()
    if box is None:
        return image
    foreground = image.crop(box)
    foreground.thumbnail((max_size, max_size))
    width, height = (round(1.25 * (side * max(foreground.size)) ** 0.5) for side in foreground.size)
    canvas = Image.new(image.mode, (width, height), tuple(background))
    canvas.paste(foreground, ((width - foreground.width) // 2, (height - foreground.height) // 2))
    return canvas
