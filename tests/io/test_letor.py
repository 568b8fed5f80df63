"""The LETOR text format, through `load_queries` and `Queries`."""

import gzip
import io
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from document import Document
from experiments.data.features import FLOAT32_MAX, MixedPrecisionRows
from experiments.io.decimals import parse_decimals, parse_scientific
from query import Queries, load_queries

ROW = "2 qid:5 1:0.5 2:1e-3 #docid = X:1 inc = 1"


@pytest.fixture
def load_text(write_file):
    def load(content, *args, name="data.txt", **options):
        return load_queries(write_file(name, content), *args, **options)

    return load


@pytest.fixture
def get_peak_memory():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def get_contents(queries):
    """Return a value that is equal for identical queries, including their dtype."""
    pairs = ((query, np.asarray(query.features)) for query in queries)
    return [(q.qid, q.labels.tolist(), q.comments, x.dtype, x.shape, x.tobytes()) for q, x in pairs]


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"{ROW}\r\n",
        f"{ROW}\r\r",
        ROW.replace(" ", "\t", 4) + "\n",
        ROW.replace(" ", "\u00a0", 3) + "\n",
        f"\ufeff{ROW}\n",
        f"\n  \n# qid:5: 検索\n  {ROW}  \n\n\ufeff#\n",
        b"# caf\xe9\n" + ROW.encode(),
        ROW.replace("2 qid", "+2.0 qid").replace("0.5", "+.50").replace(" #", "#"),
    ],
)
@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_reads_formatting_variants(load_text, text, name):
    content = text.encode() if isinstance(text, str) else text
    content = gzip.compress(content) if name == "a.gz" else content
    (query,) = load_text(content, preserve_comments=True, name=name)
    assert (query.qid, query.labels.tolist(), query.comments) == ("5", [2], ["docid = X:1 inc = 1"])
    assert_array_equal(query.features, np.float32([[0.5, 1e-3]]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 qid:1 2:1 1:3", [[3, 1]]),
        ("1.0 qid:1 2:1", [[0, 1]]),
        (
            "1 qid:1 1:NULL 2:NULL\n0 qid:1 1:-3 2:NULL\n0 qid:1 1:-5 2:null",
            [[-5, 0], [-3, 0], [-5, 0]],
        ),
        ("1 qid:1 1:NULL\n0 qid:2 1:-9\n0 qid:1 1:4", [[4], [4]]),
        ("1 qid:1 1:1 2:1\n0 qid:1 1:3", [[1, 1], [3, 0]]),
        ("1 qid:1 1:0." + "0" * 300 + "1 2:5. 3:-1E+2", [[1e-301, 5, -100]]),
        ("4\tqid:1\t#\t7555\tRambo\n0 qid:1", [[], []]),
    ],
)
def test_parses_feature_values(load_text, text, expected):
    assert load_text(text)[0].features.tolist() == expected


def test_fills_nulls_in_large_mixed_precision_file(load_text, monkeypatch):
    monkeypatch.setattr("experiments.data.features.MAX_FLOAT64_CELLS", 4)
    queries = load_text("1 qid:1 1:NULL 2:3\n0 qid:1 1:20240311 2:NULL\n0 qid:1 1:20240313 2:5\n")
    assert isinstance(queries.to_dataset().features, MixedPrecisionRows)
    assert queries[0].features.tolist() == [[20240311, 3], [20240311, 3], [20240313, 5]]


def test_groups_non_adjacent_rows_by_text_qid(load_text):
    qids = ["7", "007", "7", "c#", "検索:1", "007"]
    queries = load_text("".join(f"{row} qid:{qid} 1:{row}\n" for row, qid in enumerate(qids)))
    dataset = queries.to_dataset()
    assert dataset.to_source_order(dataset.features[:, 0]).tolist() == [0, 1, 2, 3, 4, 5]
    labels = [(query.qid, query.labels.tolist()) for query in queries]
    assert labels == [("7", [0, 2]), ("007", [1, 5]), ("c#", [3]), ("検索:1", [4])]
    assert queries["007"].features.tolist() == [[1], [5]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 qid:1 1:1 1:3", "feature 1 is given twice"),
        ("1 qid:1 1:abc", "'abc'"),
        ("1 qid:1 1:0,5", "'0,5'"),
        ("1 qid:1 1:1_0", "'1_0'"),
        ("1 qid:1 1:1.2.3", "'1.2.3'"),
        ("1 qid:1 1:{0}", r"'\{0}'"),
        ("1 qid:1 1:-", "'-'"),
        ("1 qid:1 1:٣", "'٣'"),
        ("1 qid:1 1:1 2:", "truncated"),
        ("1 qid:1 1: 2 3:4", "'1:'"),
        ("1 qid:1 1:2:3 4", "'1:2:3'"),
        ("1 qid:1 0.5 0.7", "FEATURE:VALUE"),
        ("1 qid:1 1.5:2", "not a feature number"),
        ("1 qid:1 1:1 0 qid:1 1:2", "FEATURE:VALUE"),
        ("1 qid:1 0:5 2:7", "feature 0.*--zero-based"),
        ("-1 qid:1 1:1", "unjudged or not relevant.*--negative-labels"),
        ("1001 qid:1 1:1", "limit of 1000"),
        ("nan qid:1 1:1", "numeric label"),
        ("1,qid:1,1:1", "numeric label"),
        ("1 1:1", "no qid"),
        ("1 qid: 1:1", "needs a qid"),
        ("1 qid:1#doc", "space before a comment"),
        ("0 qid:1 2000000000:1", "limit of 16,777,216"),
        ("0 qid:1 1:1\0", "UTF-8"),
    ],
)
def test_rejects_invalid_line(load_text, line, message):
    with pytest.raises(ValueError, match=rf"data\.txt, line 3: .*{message}"):
        load_text(f"# header\n0 qid:1 1:1\n{line}")


def test_reports_first_error_of_concurrently_parsed_blocks(load_text, monkeypatch):
    monkeypatch.setattr("experiments.io.text.BLOCK_LENGTH", 1)
    with pytest.raises(ValueError, match="line 2: feature 1 is 'x'"):
        load_text("0 qid:1 1:1\n0 qid:1 1:x\n0 qid:1 1:y\nz qid:1 1:1\n")


def test_counts_lines_across_blocks(load_text):
    with pytest.raises(ValueError, match="line 200001: "):
        load_text("0 qid:1 1:0.25\r\n\r\n" * 100_000 + "0 qid:2 1:x")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("# nothing\n", "a", "holds no rows"),
        (ROW.encode("utf-16"), "a", "line 1: not UTF-8"),
        (gzip.compress(ROW.encode())[:-9], "a.gz", "corrupt gzip"),
        (ROW, "a.gz", "corrupt gzip"),
        ("0 qid:1 1:0 2:1 3:1\n" * 4 + "0 qid:1 1:0 2:0.", "a", "line 5: truncated after 2 of 3"),
        ("0 qid:1 1:1\n" * 100_001, "a", "over 100,000 documents"),
    ],
    ids=["empty", "utf-16", "truncated gzip", "not gzip", "truncated row", "long query"],
)
def test_rejects_invalid_file(load_text, content, name, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load_text(content, name=name)


@pytest.mark.parametrize(
    ("prefix", "repeated", "count", "message"),
    [
        ("0 qid:1 ", "1", 60_000_000, "line 1: longer than"),
        ("", "0 qid:1\n", 5_000_000, "over 100,000 documents"),
        ("0 qid:1 1:1\n", "0 qid:1 16777217:1\n", 1, "line 2: feature 16777217 is above the limit"),
    ],
    ids=["line", "documents", "feature"],
)
def test_enforces_limits_in_bounded_memory(request, write_file, prefix, repeated, count, message):
    path = write_file("large", prefix + repeated * count)
    get_peak_memory = request.getfixturevalue("get_peak_memory")
    with pytest.raises(ValueError, match=message):
        load_queries(path)
    assert get_peak_memory() < 40e6


def test_feature_count_drops_zeros_and_rejects_other_values(load_text):
    assert load_text("1 qid:1 1:2 3:0", 2)[0].features.tolist() == [[2, 0]]
    with pytest.raises(ValueError, match="line 1: feature 3 is unknown"):
        load_text("1 qid:1 3:1", 2)


def test_zero_based_accepts_feature_0(load_text):
    assert load_text("1 qid:1 0:5 2:7", zero_based=True)[0].features.tolist() == [[5, 0, 7]]


def test_negative_labels_are_dropped_or_zeroed(load_text):
    text = "-1 qid:1 1:1\n1 qid:1 1:2\n"
    assert load_text(text, negative_labels="unjudged")[0].features.tolist() == [[2]]
    assert load_text(text, negative_labels="irrelevant")[0].labels.tolist() == [0, 1]
    with pytest.raises(ValueError, match="negative_labels must be one of unjudged, irrelevant"):
        load_text(text, negative_labels="skip")


def test_reads_nan_and_clips_to_float32_range(load_text):
    tokens = ["nan", "-NaN", "inf", "1.79769313486e+308", "-1e999", "NULL", "7"]
    (query,) = load_text("".join(f"0 qid:1 1:{token}\n" for token in tokens))
    expected = [np.nan, np.nan, FLOAT32_MAX, FLOAT32_MAX, -FLOAT32_MAX, -FLOAT32_MAX, 7]
    assert_array_equal(query.features[:, 0], expected)


def test_keeps_float64_only_outside_unit_range(load_text):
    (query,) = load_text("1 qid:1 1:20240311\n0 qid:1 1:20240312\n")
    assert query.features[:, 0].tolist() == [20240311, 20240312]
    query.write_to(file := io.StringIO())
    assert "1:20240311.0" in file.getvalue()
    assert load_text("1 qid:1 1:0.1234567891 2:1\n")[0].features.dtype == np.float32


def test_sparse_features_take_memory_per_stored_value(load_text, get_peak_memory):
    text = "".join(f"{i % 2} qid:{i // 10} 1:NULL {2**24 - i}:{i + 1}\n" for i in range(2000))
    queries = load_text(text + "0 qid:0 1:-2\n")
    assert get_peak_memory() < 5e6
    assert queries[0].features.shape == (11, 2**24)
    queries[0].write_to(file := io.StringIO())
    assert file.getvalue().startswith("0 qid:0 1:-2.000000 16777216:1.000000\n")
    assert load_text("1 qid:1 500:2\n")[0].get_feature_vectors().tolist() == [[0] * 499 + [2]]


@pytest.mark.parametrize("number_format", ["%.6f", "%d", "%.8f", "%09.4f"])
def test_parses_and_validates_fixed_width_rows(load_text, number_format):
    tokens = np.char.mod(number_format, np.random.default_rng(0).uniform(0, 9, (40, 12)))
    rows = [" ".join(f"{i}:{token}" for i, token in enumerate(row, 1)) for row in tokens]
    text, expected = "".join(f"0 qid:1 {row} # d\n" for row in rows), tokens.astype(np.float64)
    assert_array_equal(load_text(text)[0].features, expected)
    assert_array_equal(load_text(text, zero_based=True)[0].features[:, 1:], expected)
    with pytest.raises(ValueError, match="line 41: feature 2 is given twice"):
        load_text(text + f"0 qid:1 {rows[0].replace(' 3:', ' 2:')} # d\n")
    with pytest.raises(ValueError, match="feature 12 is unknown"):
        load_text(text, 11)


def mutate_text(text, alphabet, rng):
    """Insert, replace or delete one character."""
    index = rng.integers(len(text))
    return text[:index] + rng.choice([*alphabet, ""]) + text[index + rng.integers(2) :]


@pytest.mark.parametrize("seed", range(4))
def test_fast_paths_match_general_parser_on_mutated_rows(seed, monkeypatch):
    def parse_text(text):
        try:
            return get_contents(Queries(io.StringIO(text), None, True))
        except ValueError as error:
            return str(error)

    rng = np.random.default_rng(seed)
    rows = "1 qid:7 1:0.25 2:1.00 # a\n0 qid:7 1:0.50 2:0.75 #b\n2 qid:8 1:0.12 2:0.00 \n" * 2
    texts = [mutate_text(rows, "019 :.-#x\t\né", rng) for _ in range(100)]
    actual = list(map(parse_text, texts))
    for name in (
        "parser.split_regular_rows",
        "features.parse_fixed_width_features",
        "features._Pairs.match_dense_indices",
    ):
        monkeypatch.setattr(f"experiments.io.letor.{name}", lambda *_: None)
    assert actual == list(map(parse_text, texts))


def parse_reference(line):
    label, qid, remainder = [*line.split(None, 2), ""][:3]
    pairs = [token.split(":") for token in remainder.partition("#")[0].split()]
    values = {float(index): np.float32(min(float(value), FLOAT32_MAX)) for index, value in pairs}
    assert len(values) == len(pairs) and qid.startswith("qid:")
    return np.float32(label), qid[4:], {index: value for index, value in values.items() if value}


def test_mutated_line_matches_reference_parser_or_is_rejected():
    rng, accepted_count = np.random.default_rng(0), 0
    for _ in range(1500):
        line = "2 qid:15 1:0.25 3:-7 12:1e-3 # d1"
        for _ in range(rng.integers(1, 4)):
            line = mutate_text(line, "0159 :.-+e#,x\té", rng)
        try:
            (query,) = Queries(io.StringIO(line))
        except ValueError as error:
            assert re.match(r"<data>(, line 1)?: ", str(error))
            continue
        row = query.get_feature_vectors()[0]
        features = {index + 1: row[index] for index in np.flatnonzero(row).tolist()}
        assert (query.labels[0], query.qid, features) == parse_reference(line)
        accepted_count += 1
    assert 300 < accepted_count < 1200


def test_number_formats_match_float():
    rng, formats = np.random.default_rng(0), ["%r", "%.6f", "%d", "%e", "%.20f"]
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-8, 12, 3000)
    tokens = [rng.choice(formats) % value for value in values.tolist()]
    (query,) = Queries(io.StringIO("".join(f"0 qid:1 1:{token}\n" for token in tokens)))
    assert_allclose(query.features[:, 0], list(map(float, tokens)), rtol=1e-15)
    assert query.get_feature_vectors().dtype == np.float32


@pytest.mark.parametrize(("parse", "min_count"), [(parse_decimals, 1000), (parse_scientific, 100)])
def test_vectorized_parsers_round_like_float_or_return_nan(parse, min_count):
    rng, alphabet = np.random.default_rng(0), list("0123456789" * 2 + "..-+eE")
    tokens = ["".join(rng.choice(alphabet, rng.integers(1, 17))) for _ in range(6000)]
    lengths = np.array(list(map(len, tokens)))
    stops, text = np.cumsum(lengths), np.frombuffer("".join(tokens).encode(), np.uint8)
    values = parse(text, stops - lengths, stops)
    parsed = np.flatnonzero(~np.isnan(values))
    assert values[parsed].tolist() == [float(tokens[index]) for index in parsed]
    assert len(parsed) > min_count


def test_result_is_equal_with_cache_off_cold_warm_and_corrupt(load_text, monkeypatch, tmp_path):
    templates = ["{} qid:{} 1:NULL 2:20240311 3:nan # d\n", "{} qid:{} 2:0.5 900:2 # e\n"]
    texts = ["".join(row.format(i % 3 - 1, i % 40) for i in range(5000)) for row in templates]
    option_sets = [
        {"negative_labels": "unjudged"},
        {"negative_labels": "irrelevant"},
        {"negative_labels": "irrelevant", "zero_based": True},
        {"negative_labels": "irrelevant", "preserve_comments": True},
        {"negative_labels": "irrelevant", "features": 950},
    ]

    def compute_hashes():
        loaded = (load_text(text, **options) for text in texts for options in option_sets)
        return [hash(str(get_contents(queries.values()[:2]))) for queries in loaded]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HW3_CACHE", "off")
    expected = compute_hashes()
    monkeypatch.delenv("HW3_CACHE")
    assert len(set(expected)) == 10
    assert compute_hashes() == expected
    entries = list(tmp_path.glob("hw3/*"))
    assert len(entries) == 10
    assert compute_hashes() == expected
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9])
    assert compute_hashes() == expected
    with pytest.raises(ValueError, match="line 1: label -1"):
        load_text(texts[0])


def test_cache_is_keyed_by_content_and_options(load_text, monkeypatch):
    text = "".join(f"{i % 2} qid:{i // 50} 1:{i} # d{i}\n" for i in range(6000))
    load_text(text)[0].set_feature_vector(Document(1), [9])
    with monkeypatch.context() as patch:
        patch.delattr("experiments.io.letor.reader.parse_letor")
        cached = load_text(text, name="copy.txt")
    assert cached[0].features[:2].tolist() == [[0], [1]]
    cached[0].set_feature_vector(Document(1), [9])  # Cached arrays must be writable.
    assert load_text(text.replace("1:1 ", "1:7 "))[0].features[1] == 7
    assert load_text(text, preserve_comments=True)[0].comments[1] == "d1"


def test_warns_about_unused_sidecar_files(load_text, write_file, capsys):
    for suffix in ("weight", "position", "group"):
        write_file(f"data.txt.{suffix}", "2\n")
    load_text("1 1:1\n0 1:2\n")
    assert re.findall(r"\.(\w+) is not used", capsys.readouterr().err) == ["position"]
    load_text("1 qid:1 1:1\n0 qid:1 1:2\n")
    assert "data.txt.group is not used" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["query", "group"])
def test_groups_rows_by_group_file(load_text, write_file, suffix):
    text = "1 1:1\n0 2:1\n2 1:3\n"
    with pytest.raises(ValueError, match=r"no qid.*data\.txt\.query"):
        load_text(text)
    write_file(f"data.txt.{suffix}", b"\xef\xbb\xbf2\r\n1\r\n\r\n")
    assert [query.labels.tolist() for query in load_text(text)] == [[1, 0], [2]]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("2\n2\n", "sum to 4, not to 3"),
        ("2\nx\n", "line 2"),
        ("1.5", "line 1"),
        ("1\n100001", "line 2: over 100,000 documents"),
    ],
)
def test_rejects_invalid_group_file(load_text, write_file, sizes, message):
    write_file("data.txt.query", sizes)
    with pytest.raises(ValueError, match=message):
        load_text("1 1:1\n0 2:1\n2 1:3\n")
