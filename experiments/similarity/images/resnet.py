"""The image encoder: a small residual network, or ResNet-18. Activations are channels-last."""

from collections.abc import Callable
from functools import reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import relu

from experiments.similarity.losses import l2_normalize
from experiments.training.compiling import float32_precision

# The stem's (kernel size, channels), and then each block's (channels, stride).
ARCHITECTURES = {
    "small": ((5, 32), [(32, 1), (64, 1)]),
    "resnet18": (
        (7, 64),
        [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)],
    ),
}
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(1, 1, 1, 3)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(1, 1, 1, 3)

# A list that collects each layer's (mean, variance), or None to use the stored statistics.
type BatchStatistics = list[tuple[Array, Array]] | None


class ConvNorm(eqx.Module):
    """A convolution, and then batch normalization.

    `eqx.nn.BatchNorm` keeps running statistics, which would not match the averaged weights. These
    are computed for the final weights by `calibrate_batch_norm`.
    """

    conv: eqx.nn.Conv2d
    scale: Array
    shift: Array
    mean: Array
    variance: Array

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        key: Array,
        padding_mode: str = "ZEROS",
    ) -> None:
        self.conv = eqx.nn.Conv2d(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            use_bias=False,
            padding_mode=padding_mode,
            key=key,
        )
        self.scale, self.shift = jnp.ones(out_channels), jnp.zeros(out_channels)
        self.mean, self.variance = jnp.zeros(out_channels), jnp.ones(out_channels)

    def __call__(self, x: Array, statistics: BatchStatistics) -> Array:
        x = _apply_channels_first(self.conv, x)
        rows = x.reshape(-1, x.shape[-1])
        if statistics is None:
            mean, variance = jax.lax.stop_gradient((self.mean, self.variance))
        else:
            mean, variance = rows.mean(axis=0), rows.var(axis=0)
            statistics.append((mean, variance))
        rows = jax.nn.standardize(rows, axis=0, mean=mean[None], variance=variance[None])
        return (rows * self.scale[None] + self.shift[None]).reshape(x.shape)


class ResidualBlock(eqx.Module):
    """relu(x + f(x)), where f is two 3 x 3 layers. A 1 x 1 layer reshapes x if f does."""

    first: ConvNorm
    second: ConvNorm
    shortcut: ConvNorm | None

    def __init__(self, in_channels: int, out_channels: int, stride: int, key: Array) -> None:
        keys = jax.random.split(key, 3)
        self.first = ConvNorm(in_channels, out_channels, 3, stride, keys[0])
        self.second = ConvNorm(out_channels, out_channels, 3, 1, keys[1])
        self.shortcut = None
        if in_channels != out_channels:
            self.shortcut = ConvNorm(in_channels, out_channels, 1, stride, keys[2])

    def __call__(self, x: Array, statistics: BatchStatistics) -> Array:
        residual = self.second(relu(self.first(x, statistics)), statistics)
        return relu(residual + (x if self.shortcut is None else self.shortcut(x, statistics)))


class ResNet(eqx.Module):
    """Maps images to unit-norm embeddings.

    "small" outputs its last 64 feature maps at 4 x 4, or 1,024 values, and "resnet18" the means of
    its last 512. No linear layer follows, since it would overfit the training classes.
    """

    stem: ConvNorm
    blocks: list[ResidualBlock]
    architecture: str = eqx.field(static=True)

    def __init__(self, architecture: str, key: Array) -> None:
        (kernel_size, channels), block_specs = ARCHITECTURES[architecture]
        keys = iter(jax.random.split(key, len(block_specs) + 1))
        self.architecture = architecture
        # Zero padding would draw a frame around a drawing on a white background.
        padding_mode = "REPLICATE" if architecture == "small" else "ZEROS"
        self.stem = ConvNorm(3, channels, kernel_size, 2, next(keys), padding_mode)
        self.blocks = []
        for out_channels, stride in block_specs:
            self.blocks.append(ResidualBlock(channels, out_channels, stride, next(keys)))
            channels = out_channels

    def get_layers(self) -> list[ConvNorm]:
        """Return every layer, in the order of evaluation."""
        layers = [layer for b in self.blocks for layer in (b.first, b.second, b.shortcut)]
        return [self.stem, *(layer for layer in layers if layer is not None)]

    def __call__(self, images: Array, statistics: BatchStatistics = None) -> Array:
        """Embed a batch.

        Args:
            images: (n, size, size, 3), from 0 to 255.
            statistics: With a list, layers normalize by this batch's statistics, and append them.

        Returns:
            (n, embedding_dim).
        """
        x = relu(self.stem((images / 255 - IMAGENET_MEAN) / IMAGENET_STD, statistics))
        if self.architecture == "small":
            for block in self.blocks:
                x = block(_max_pool_2x2(x), statistics)
            x = jax.image.resize(x, (len(x), 4, 4, x.shape[-1]), "linear")
            return l2_normalize(x.reshape(len(x), -1))
        x = _apply_channels_first(eqx.nn.MaxPool2d(3, 2, 1), x)
        for block in self.blocks:
            x = block(x, statistics)
        return l2_normalize(x.mean(axis=(1, 2)))


@jax.jit
def embed_batch(network: ResNet, images: Array) -> Array:
    """Run `network` with its stored statistics, as compiled code."""
    with float32_precision():
        return network(images)


@jax.jit
def calibrate_batch_norm(network: ResNet, images: Array) -> ResNet:
    """Return `network` with the batch statistics of `images`, (n, size, size, 3), stored in it."""
    statistics: list[tuple[Array, Array]] = []
    with float32_precision():
        network(images, statistics)
    return eqx.tree_at(
        lambda net: [array for layer in net.get_layers() for array in (layer.mean, layer.variance)],
        network,
        [array for layer_statistics in statistics for array in layer_statistics],
    )


def _apply_channels_first(layer: Callable[[Array], Array], x: Array) -> Array:
    """Apply an Equinox layer for one (channels, height, width) image to a channels-last batch."""
    return jax.vmap(layer)(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)


def _max_pool_2x2(x: Array) -> Array:
    """On a CPU, this has a much faster gradient than `eqx.nn.MaxPool2d` or a strided layer."""
    size = x.shape[1] // 2
    x = x[:, : 2 * size, : 2 * size].reshape(len(x), size, 2, size, 2, -1)
    return reduce(jnp.maximum, [x[:, :, i, :, j] for i in (0, 1) for j in (0, 1)])
