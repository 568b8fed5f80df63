"""The data's fingerprint equals that of release 0.2.0, so `compare` accepts its results."""

import numpy as np
import pytest

from experiments.harness.fingerprint import compute_data_fingerprint
from experiments.io.folds import load_folds

LAYOUTS = ("file", "partitions", "folds")
# Release 0.2.0 computed these, one for each layout.
EXPECTED = {
    "plain": ["5a3d29091fb2d400", "8c9438cc52b58447", "633f31b72c188b34"],
    "interleaved": ["14b99b8c3c7cad2f", "5f8a5ce539f111a3", "7a08fea0ce69ad19"],
    "unjudged": ["cd3fd385c78b0ab6", "1ea99bb38745a0f7", "87c23a6521ae9839"],
    "omitted feature": ["6165fb1123fc2e28", "03883c47bdaa4507", "27f1c4908ece08c5"],
    "sparse": ["86be5722c01528e3", "acb2b1d39db96fd7", "606c53795349aaad"],
    "raw": ["5dda2f3f720ce377", "68defd1b8537d386", "807f6aef404d3f44"],
    "timestamps": ["84994f05bb147382", "b5b79e64eeb45997", "4f841f12b2207b7a"],
    "table": ["245afcf620b36c3a", "972639e81902ec14", "07e2b2e6d2aa98f2"],
}


def format_partition(variant, partition):
    """Return 12 rows of three queries."""
    lines = []
    for index in range(12):
        row = 12 * partition + index
        qid = 3 * partition + (index % 3 if variant in ("interleaved", "table") else index // 4)
        label = row % 4 - 1 if variant == "unjudged" else row % 3
        features = {1: row / 64, 2: row * 7 % 11 / 16}
        if variant == "omitted feature" and partition % 2:
            features[3] = 0.5
        elif variant == "sparse":
            features[1000 * (row + 1)] = 1
        elif variant == "raw":
            features[3] = row * 12.3456789
        elif variant == "timestamps":
            features[3] = 1_700_000_000 + row
        if variant == "table":
            lines.append(f"{qid},{label},{features[1]},{'abcde'[row % (partition + 2) % 5]}\n")
        else:
            pairs = " ".join(f"{column}:{value}" for column, value in features.items())
            lines.append(f"{label} qid:{qid} {pairs}\n")
    return "".join(lines)


def write_layouts(variant, directory):
    """Write the same rows as one file, as S1 to S5, and as five folds. Return those paths."""
    suffix, header = (".csv", "qid,label,x,category\n") if variant == "table" else (".txt", "")
    partitions = [format_partition(variant, partition) for partition in range(5)]
    files = {"all": "".join(partitions)}
    for index in range(5):
        rotated = np.roll(partitions, -index).tolist()
        files[f"partitions/S{index + 1}"] = rotated[0]
        roles = {"train": "".join(rotated[:3]), "vali": rotated[3], "test": rotated[4]}
        files |= {f"folds/Fold{index + 1}/{role}": text for role, text in roles.items()}
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}{suffix}").write_text(header + text)
    return [directory / f"all{suffix}", directory / "partitions", directory / "folds"]


@pytest.mark.parametrize("variant", EXPECTED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_fingerprint_is_unchanged(variant, layout, tmp_path):
    options = {"negative_labels": "unjudged"} if variant == "unjudged" else {}
    if variant == "table":
        pytest.importorskip("pyarrow")
        options = {"qid": "qid", "label": "label"}
    index = LAYOUTS.index(layout)
    data = load_folds(write_layouts(variant, tmp_path)[index], **options)
    assert compute_data_fingerprint(data) == EXPECTED[variant][index]
