"""PAMIR's updates against NumPy loops, and its growth with the size of the collection."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from experiments.benchmarks.baselines.pamir_loops import train_dense, train_sparse
from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import OUTPUT_PLACEHOLDER, compare, create_hw3_command, time_call
from experiments.pamir.corel import load_corel
from experiments.pamir.corpus import Collection
from experiments.pamir.matrices import write_matrix
from experiments.pamir.settings import PamirSettings
from experiments.pamir.synthetic import generate_collection
from experiments.pamir.task import RetrievalTask
from experiments.pamir.training import BLOCK_SIZE, sample_triplets, train_model
from experiments.pamir.weighting import Weighting

MAX_STEP = 0.1  # PAMIR's C.
TEST_QUERY_COUNT = 500


def create_weighted_task(collection: Collection) -> RetrievalTask:
    """Return the collection's queries and images as tf-idf vectors of unit norm."""
    task = RetrievalTask.from_collection(collection)
    weighting = Weighting.from_counts(collection.captions, collection.pictures)
    queries, images = (
        weighting.transform_queries(task.queries),
        weighting.transform_images(task.images),
    )
    return RetrievalTask(queries, images, task.relevance)


def _measure_growth(inputs: Inputs, update_count: int) -> Iterator[Row]:
    for factor in (1, 10):
        image_count = inputs.scale_count(4500, 50) * factor
        task = create_weighted_task(generate_collection(image_count, 179 * factor, 499 * factor))
        rows = np.linspace(0, task.queries.shape[0] - 1, TEST_QUERY_COUNT, dtype=int)
        matrices = (
            task.queries,
            task.images,
            task.relevance,
            task.queries[rows],
            task.relevance[rows],
        )
        paths = [
            inputs.temporary_directory / f"matrix{index}.bin" for index in range(len(matrices))
        ]
        seconds = [
            time_call(partial(write_matrix, *pair))[0] for pair in zip(paths, matrices, strict=True)
        ]
        job, model = (
            f"{image_count:,} synthetic images",
            inputs.temporary_directory / f"pamir{factor}.npz",
        )
        yield Row(f"{job}, write the relevance matrix", [seconds[2]])
        command = create_hw3_command("pamir", "train", *paths[:3], MAX_STEP, update_count, model)
        yield from compare(f"{job}, train", command, repeats=1)
        command = create_hw3_command(
            "pamir", "test", paths[3], paths[1], paths[4], OUTPUT_PLACEHOLDER, model
        )
        yield from compare(f"{job}, test {TEST_QUERY_COUNT} queries", command, repeats=1)


def measure_pamir(inputs: Inputs) -> Iterator[Row]:
    """Time a first and a second call on the same triplets. Only hw3's time includes sampling."""
    update_count = inputs.scale_count(1_000_000)
    yield from _measure_growth(inputs, update_count)
    task = create_weighted_task(load_corel(inputs.find_public_data("corel5k")).train)
    blocks = islice(sample_triplets(task, seed=0), update_count // BLOCK_SIZE + 1)
    triplets = np.concatenate(list(blocks))[:update_count].tolist()
    loops = {
        f"NumPy, {name} linear loop": time_call(
            partial(train, task.queries, task.images, triplets, MAX_STEP)
        )
        for name, train in {"dense": train_dense, "sparse": train_sparse}.items()
    }
    for kernel in ("linear", "rbf"):
        settings = PamirSettings(c=MAX_STEP, iterations=update_count, kernel=kernel)
        (cold_seconds, model), (seconds, _) = (
            time_call(partial(train_model, task, settings)) for _ in range(2)
        )
        for name, (loop_seconds, weights) in loops.items():
            if kernel == "linear":
                np.testing.assert_allclose(model.weights, weights, atol=0.01 * abs(weights).max())
            job = f"corel5k, {kernel} kernel, {update_count:,} updates"
            yield Row(job, [cold_seconds, seconds], name, [loop_seconds])


if __name__ == "__main__":
    main("pamir")
