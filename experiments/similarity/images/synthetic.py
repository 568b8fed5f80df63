"""Synthetic handwritten glyphs, so that `images` runs without any data."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from experiments.similarity.images.sources import ImageSource


def generate_glyphs(class_ids: range, images_per_class: int = 8) -> ImageSource:
    """Generate PNG files. Each id seeds a class of two polylines, which each image jitters."""
    files = {}
    for class_id in class_ids:
        rng = np.random.default_rng(class_id)
        strokes = rng.uniform(10, 54, (2, 3, 2))
        for index in range(images_per_class):
            image = Image.new("L", (64, 64), "white")
            for stroke in strokes + rng.normal(0, 2.5, strokes.shape) + rng.normal(0, 3, 2):
                ImageDraw.Draw(image).line(stroke.ravel().tolist(), "black", 3, "curve")
            image.save(buffer := BytesIO(), "png")
            files[f"glyph{class_id:02}/{index}.png"] = buffer.getvalue()
    return ImageSource(Path("synthetic"), list(files), files.__getitem__, synthetic=True)
