"""Validates that the processes of a data-parallel `train` have the same job."""

from experiments.console.options import get_option_values
from experiments.data.folds import FoldedDataset
from experiments.errors import InputError
from experiments.training import Learner
from experiments.training.processes import ProcessGroup
from experiments.version import get_versions


def validate_processes(
    processes: ProcessGroup,
    learner: Learner,
    settings: object,
    code_fingerprint: str,
    folds: FoldedDataset,
) -> None:
    """Raise `InputError` unless all processes can train `learner` together on fold 0.

    `settings` is compared by its `repr`. Of the features, only the shape and the
    schema are compared, since each process reads only its shard.
    """
    options = learner.name, get_option_values(learner), settings
    processes.validate_equal("their options", repr(options).encode())
    processes.validate_equal("the versions of their packages", repr(get_versions()).encode())
    if not learner.is_data_parallel:
        raise InputError(
            f"{learner.name} cannot train in several processes: --coordinator needs a network with "
            "compiled lambdas or a compiled loss, and for recommended also --batch-queries"
        )
    processes.validate_equal(
        "their code", (code_fingerprint + learner.compute_fingerprint()).encode()
    )
    dataset = folds.dataset
    arrays = [dataset.labels, dataset.offsets, *(s.indices for s in folds.splits[0].values())]
    arrays += [] if dataset.weights is None else [dataset.weights]
    names = dataset.schema and dataset.schema.digest
    content = [f"{dataset.feature_count} {names!r} {list(dataset.qids)}".encode(errors="replace")]
    processes.validate_equal("their data", b"".join([*content, *(a.tobytes() for a in arrays)]))
