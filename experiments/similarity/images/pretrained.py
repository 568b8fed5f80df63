"""ResNet-18 with timm's ImageNet weights, from Hugging Face or from a local directory."""

import re
from functools import partial
from pathlib import Path

from experiments.errors import InputError
from experiments.extras import import_extra
from experiments.similarity.images.resnet import ResNet
from experiments.similarity.parameters import restore_network
from experiments.similarity.settings import DEFAULT_BACKBONE

WEIGHTS_FILE_NAME = "model.safetensors"
PRETRAINED_IMAGE_SIZE = 224
# Substitutions from timm's and torchvision's parameter names to those of `ResNet`, in order.
_NAME_SUBSTITUTIONS = (
    (r"^layer(\d)\.([01])\b", lambda match: f"blocks.{2 * int(match[1]) - 2 + int(match[2])}"),
    (r"\.downsample\.0\.", ".shortcut.conv."),
    (r"\.downsample\.1\.", ".shortcut."),
    (r"(conv\d)\.", r"\1.conv."),
    (r"^(conv|bn)1", "stem"),
    (r"(conv|bn)1", "first"),
    (r"(conv|bn)2", "second"),
    (r"(?<!conv)\.weight$", ".scale"),
    (r"bias$", "shift"),
    (r"running_mean$", "mean"),
    (r"running_var$", "variance"),
)


def load_resnet18(source: str = DEFAULT_BACKBONE) -> ResNet:
    """Load a Hugging Face model by name, a directory with `model.safetensors`, or that file."""
    load_file = import_extra("safetensors.numpy", "pretrained").load_file
    safetensor_error = import_extra("safetensors", "pretrained").SafetensorError
    path = _fetch_weights_file(source)
    try:
        arrays = {_convert_name(name): array for name, array in load_file(path).items()}
        if any(name.startswith("layer") for name in arrays):
            raise InputError("it has more layers")
        return restore_network(partial(ResNet, "resnet18"), arrays)
    except (safetensor_error, ValueError) as error:
        raise InputError(f"{path}: not the weights of a ResNet-18: {error}") from error


def _convert_name(name: str) -> str:
    for pattern, replacement in _NAME_SUBSTITUTIONS:
        name = re.sub(pattern, replacement, name)
    return name


def _fetch_weights_file(source: str) -> Path:
    """Return the local path of the weights that `source` names, and download them if necessary."""
    path = Path(source)
    if path.exists():
        return path / WEIGHTS_FILE_NAME if path.is_dir() else path
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise InputError(
            f"{source}: no such directory, and not a Hugging Face name such as {DEFAULT_BACKBONE}"
        )
    hub = import_extra("huggingface_hub", "pretrained")
    try:
        return Path(hub.hf_hub_download(source, WEIGHTS_FILE_NAME))
    except Exception as error:  # The types depend on the hub client's HTTP library.
        raise InputError(
            f"{source}: no such directory, and it could not be downloaded "
            f"({type(error).__name__}); name a directory that holds its {WEIGHTS_FILE_NAME}"
        ) from error
