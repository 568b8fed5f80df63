"""Diversified and multilabel ranking against pyndeval, PyTorch and SVMs, as processes."""

import gzip
from collections.abc import Iterator
from functools import partial

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import compare, create_baseline_command, create_hw3_command


def measure_diversity(inputs: Inputs) -> Iterator[Row]:
    """Evaluate TREC runs, and train `daletor`."""
    run = partial(compare, repeats=inputs.repeats, metrics=["alpha_ndcg"])
    directory = inputs.find_public_data("trec-diversity")
    files = {
        year: [directory / f"{year}.{kind}.gz" for kind in ("qrels", "run")]
        for year in ("2009", "2010")
    }
    copy_count = inputs.scale_count(10, 1)
    copies = files[f"2009, {copy_count} copies"] = [
        inputs.temporary_directory / path.name for path in files["2009"]
    ]
    for source, copy in zip(files["2009"], copies, strict=True):
        lines = gzip.decompress(source.read_bytes()).splitlines()
        text = b"".join(b"%d-%b\n" % (index, line) for index in range(copy_count) for line in lines)
        copy.write_bytes(gzip.compress(text, 1))
    for name, paths in files.items():
        command = create_hw3_command("diversity", "evaluate", *paths, "-k", 20, "--json")
        yield from run(
            f"evaluate, TREC {name}",
            command,
            {"pyndeval": create_baseline_command("ndeval", *paths)},
        )
    epoch_count = inputs.scale_count(30, 1)
    options = "--algo", "daletor", "--epochs", epoch_count, "--patience", 0, "--json"
    for data in map(inputs.find_public_data, ("ambient", "clueweb09")):
        yield from run(
            f"{data.name}, daletor, {epoch_count} epochs",
            create_hw3_command("diversity", "rank", "--data", data, *options),
            {"PyTorch": create_baseline_command("daletor", data, epoch_count)},
        )


def measure_multilabel(inputs: Inputs) -> Iterator[Row]:
    """Train and test the default method."""
    for name, label_count in {"scene": 6, "yeast": 14}.items():
        paths = [
            inputs.find_public_data(f"mulan/{name}-{role}.arff.gz") for role in ("train", "test")
        ]
        yield from compare(
            f"{name}, ridge",
            create_hw3_command("multilabel", *paths, "--labels", label_count, "--json"),
            {
                "One RBF SVM for each label": create_baseline_command(
                    "multilabel_svm", *paths, label_count
                )
            },
            repeats=inputs.repeats,
            metrics=["ranking_loss"],
        )


if __name__ == "__main__":
    main("diversity", "multilabel")
