"""Loading ResNet-18's weights."""

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("huggingface_hub")
pytest.importorskip("safetensors")

from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import save

from experiments.errors import InputError
from experiments.similarity.images.pretrained import WEIGHTS_FILE_NAME, load_resnet18
from experiments.similarity.images.resnet import embed_batch
from experiments.similarity.settings import DEFAULT_BACKBONE


def test_resnet18_matches_pytorch():
    """The expected values are from the same weights under torch.nn.functional."""
    cached_path = try_to_load_from_cache(DEFAULT_BACKBONE, WEIGHTS_FILE_NAME)
    try:
        network = load_resnet18(cached_path or DEFAULT_BACKBONE)
    except InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    images = (np.arange(64 * 64 * 3).reshape(1, 64, 64, 3) * 7 % 251).astype(np.uint8)
    actual = np.asarray(embed_batch(network, images))[0, [154, 384, 229, 68, 310]]
    expected = [0.7106921, 0.2636074, 0.2572386, 0.2350207, 0.2237668]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (save({"conv1.weight": np.zeros(3)}), r"of shape \(64, 3, 7, 7\), got \(3,\)"),
        (save({"layer1.2.conv1.weight": np.zeros(3)}), "more layers"),
        (b"no weights", "not the weights of a ResNet-18"),
    ],
    ids=["shape", "depth", "format"],
)
def test_load_resnet18_rejects_other_weights(tmp_path, content, message):
    (tmp_path / WEIGHTS_FILE_NAME).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_resnet18(str(tmp_path))


def test_load_resnet18_rejects_missing_directory(tmp_path):
    with pytest.raises(InputError, match="no such directory"):
        load_resnet18(str(tmp_path / "missing"))
