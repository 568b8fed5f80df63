"""A contact sheet of test images and their nearest neighbors."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from experiments.console.figures import COLORS, GRAY
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.decoding import Preprocessing
from experiments.similarity.images.experiment import EmbeddedImages
from experiments.similarity.metrics import iter_similarities

QUERY_COUNT, NEIGHBOR_COUNT = 8, 8
TILE_SIZE, FRAME_WIDTH, GAP, HEADER_HEIGHT = 64, 4, 6, 44  # In pixels.
CELL_SIZE = TILE_SIZE + 2 * FRAME_WIDTH + GAP
MATCH_COLOR, MISMATCH_COLOR = COLORS[:2]


def render_contact_sheet(images: EmbeddedImages, seed: int) -> bytes:
    """Return a PNG whose rows each show a random query and then its nearest neighbors."""
    source, labels = images.dataset.source, images.dataset.classes.labels[images.indices]
    tiles = ImageDataset(source, Preprocessing(TILE_SIZE))
    queries = np.random.default_rng(seed).permutation(len(labels))[:QUERY_COUNT]
    scores = np.vstack([block for _, block in iter_similarities(images.embeddings, queries)])
    neighbors = np.argsort(-scores, stable=True)[:, : min(NEIGHBOR_COUNT, len(labels) - 1)]

    size = (NEIGHBOR_COUNT + 1) * CELL_SIZE + 3 * GAP, len(queries) * CELL_SIZE + HEADER_HEIGHT
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    title = "Queries (left) and their nearest neighbors"
    draw.text((GAP, 4), title + " (synthetic data)" * source.synthetic, "black", font_size=15)
    draw.text((GAP, 24), "thick blue frame: same class; thin orange: another", GRAY, font_size=13)
    for (row, column), index in np.ndenumerate(np.column_stack([queries, neighbors])):
        left = GAP + column * CELL_SIZE + (2 * GAP if column else 0)
        top = HEADER_HEIGHT + row * CELL_SIZE
        tile = Image.fromarray(tiles.load_image(images.indices[index]))
        sheet.paste(tile, (left + FRAME_WIDTH, top + FRAME_WIDTH))
        if column == 0:
            color, width = GRAY, 1
        elif labels[index] == labels[queries[row]]:
            color, width = MATCH_COLOR, FRAME_WIDTH
        else:
            color, width = MISMATCH_COLOR, 1
        extent = CELL_SIZE - GAP - 1
        draw.rectangle((left, top, left + extent, top + extent), outline=color, width=width)
    sheet.save(buffer := BytesIO(), "png")
    return buffer.getvalue()
