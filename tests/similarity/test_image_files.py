"""Images of any size and mode, in directories and zip files."""

import shutil
import zipfile
from io import BytesIO

import numpy as np
import pytest

pytest.importorskip("PIL")

from PIL import Image

from experiments.errors import InputError
from experiments.similarity.images.dataset import ImageDataset
from experiments.similarity.images.decoding import Preprocessing, decode_image
from experiments.similarity.images.sources import find_images

LEVELS = np.full((40, 60), 255, np.uint8)
LEVELS[8:32, 16:24], LEVELS[24:32, 16:40] = 0, 102  # An L, which has no symmetry.
DRAWING = Image.fromarray(LEVELS)
ROTATED_DRAWING = DRAWING.transpose(Image.Transpose.ROTATE_90)


def encode_image(image, image_format="png", **options):
    image.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def create_rotation_exif():
    exif = Image.Exif()
    exif[0x112] = 6
    return exif


def open_dataset(path):
    return ImageDataset(find_images(path), Preprocessing(8))


ENCODINGS = {
    "rgb": encode_image(DRAWING.convert("RGB"), "bmp"),
    "palette": encode_image(DRAWING.convert("P"), "gif"),
    "cmyk": encode_image(DRAWING.convert("CMYK"), "tiff"),
    "16-bit": encode_image(Image.fromarray(LEVELS.astype(np.uint16) * 257)),
    "float": encode_image(Image.fromarray(LEVELS / np.float32(255)), "tiff"),
    "transparent": encode_image(Image.fromarray(np.dstack([0 * LEVELS, 255 - LEVELS]))),
    "jpeg": encode_image(DRAWING, "jpeg", quality=98),
    "exif": encode_image(ROTATED_DRAWING, exif=create_rotation_exif()),
}


@pytest.fixture
def directory(tmp_path):
    for name in ("x/a/1.PNG", "x/a/2.png", "y/a/1.png", "y/a/._1.png", "y/a/Thumbs.db"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(DRAWING))
    return tmp_path / "set"


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_decodes_to_same_pixels(encoding, trim):
    actual = decode_image(ENCODINGS[encoding], Preprocessing(16, trim))
    expected = decode_image(encode_image(DRAWING), Preprocessing(16, trim))
    assert actual.shape == (16, 16, 3)
    np.testing.assert_allclose(actual.astype(int), expected, atol=3)


@pytest.mark.parametrize("image_format", ["png", "tiff", "ppm"])
@pytest.mark.parametrize("max_level", [1, 255])
def test_dark_16_bit_image_stays_dark(image_format, max_level):
    levels = np.minimum(LEVELS, max_level).astype("i4" if image_format == "ppm" else "u2")
    content = encode_image(Image.fromarray(levels), image_format)
    assert decode_image(content, Preprocessing(16)).max() <= 1


def test_corrupt_exif_is_ignored():
    exif, rng = create_rotation_exif(), np.random.default_rng(0)
    exif.update({0x10F: "maker", 0x11A: 72.0, 0x8769: {0x9003: "2020:01:01 00:00:00"}})
    exif_bytes, expected = exif.tobytes(), decode_image(ENCODINGS["jpeg"], Preprocessing(16))
    upright_count = 0
    for offset in range(6, len(exif_bytes)):
        for value in (rng.integers(13), 255):
            corrupt_exif = exif_bytes[:offset] + bytes([value]) + exif_bytes[offset + 1 :]
            content = encode_image(ROTATED_DRAWING, "jpeg", quality=98, exif=corrupt_exif)
            actual = decode_image(content, Preprocessing(16))
            upright_count += np.allclose(actual.astype(int), expected, atol=4)
    assert upright_count > len(exif_bytes)  # In over half, the orientation is still readable.


@pytest.mark.parametrize("trim", [False, True])
def test_wide_photograph_is_center_cropped(trim):
    levels = np.random.default_rng(0).integers(256, size=(40, 120, 3), dtype="u1")
    actual = decode_image(encode_image(Image.fromarray(levels)), Preprocessing(38, trim, crop=True))
    np.testing.assert_array_equal(actual, levels[1:39, 41:79])


def test_trim_removes_only_uniform_margins():
    def decode(image, trim):
        return decode_image(encode_image(image), Preprocessing(16, trim))

    canvas = Image.new("L", (200, 90), "white")
    canvas.paste(DRAWING, (120, 7))
    np.testing.assert_array_equal(decode(canvas, trim=True), decode(DRAWING, trim=True))
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype="u1"))
    for image in (noise, Image.new("RGB", (1, 1), "red")):
        np.testing.assert_array_equal(decode(image, trim=True), decode(image, trim=False))


def test_directory_and_zip_file_give_same_classes(directory, capsys):
    archive_name = shutil.make_archive(str(directory), "zip", directory.parent, "set")
    (directory / "x" / "cycle").symlink_to(directory)
    for path in (directory, directory.parent / archive_name):
        dataset = open_dataset(path)
        assert dataset.classes.names == ["x/a", "y/a"]
        assert dataset.classes.labels.tolist() == [0, 0, 1]
        assert dataset.load_images([2, 0]).shape == (2, 8, 8, 3)
        assert "Thumbs.db: has no image suffix" in capsys.readouterr().err


def test_zip_member_names_are_normalized(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("all\\set\\", b"")
        for name in ("all\\set\\a\\1.png", "/all/set/a/2.png", "./all/set/b/1.png"):
            archive.writestr(name, encode_image(DRAWING))
    dataset = open_dataset(path)
    assert (dataset.classes.names, dataset.classes.labels.tolist()) == (["a", "b"], [0, 0, 1])
    assert dataset.load_images(range(3)).shape == (3, 8, 8, 3)


def test_image_outside_class_directory_is_rejected(directory):
    (directory / "stray.png").write_bytes(encode_image(DRAWING))
    with pytest.raises(InputError, match=r"stray\.png: must be in a directory for its class"):
        _ = open_dataset(directory).classes


@pytest.mark.parametrize(
    "content", [b"", b"text", encode_image(DRAWING)[:70], b"P5 9000 9000 255 "]
)
def test_unreadable_image_is_named(directory, content):
    (directory / "x/a/2.png").write_bytes(content)
    with pytest.raises(InputError, match=r"x/a/2\.png: unreadable image"):
        open_dataset(directory).load_images(range(3))


def test_cache_is_bounded(directory, monkeypatch):
    monkeypatch.setattr("experiments.similarity.images.dataset.MAX_CACHE_BYTES", 2 * 8 * 8 * 3)
    dataset = open_dataset(directory)
    assert len(dataset.load_images(range(3))) == 3
    assert dataset.load_image.cache_info().currsize == 2
