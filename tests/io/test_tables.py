"""Ranking data in tables, as people and spreadsheets save them."""

import gzip
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from experiments.io.sources import read_dataset

pytest.importorskip("pyarrow")

CSV = """query,doc,grade,bm25,price,in stock,device
007,a,1,1.25,1234.5,true,phone
7,b,0,-0.5,12.75,false,télé
007,c,2,3.125,,true,phone
7,d,1,0.75,22000,false,
"""
GERMAN_CSV = CSV.replace(",", ";").replace(".", ",")
FEATURES = [
    [1.25, 1234.5, 1, 0],
    [-0.5, 12.75, 0, 1],
    [3.125, np.nan, 1, 0],
    [0.75, 22000, 0, np.nan],
]
OPTIONS = {"qid": "query", "label": "grade", "docid": "doc", "keep_comments": True}


@pytest.fixture
def read_content(write_file):
    def read(content, name="data.csv", **options):
        return read_dataset(write_file(name, content), **OPTIONS | options)

    return read


@pytest.fixture
def frame():
    return pytest.importorskip("pandas").read_csv(io.StringIO(CSV), dtype={"query": str})


def get_features(dataset):
    return dataset.to_source_order(dataset.features)


def assert_matches_csv(dataset):
    assert_array_equal(get_features(dataset), FEATURES)
    assert (dataset.qids, dataset.source_rows.tolist()) == (["007", "7"], [0, 2, 1, 3])
    assert (dataset.labels.tolist(), dataset.get_document_ids()) == ([1, 2, 0, 1], list("acbd"))
    assert dataset.schema.categories == (None, None, None, ("phone", "télé"))


def map_lines(function, text=CSV):
    return "".join(function(line) + "\n" for line in text.splitlines())


VARIANTS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "carriage returns": CSV.replace("\n", "\r").rstrip(),
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "pipes": CSV.replace(",", "|"),
    "decimal commas": GERMAN_CSV,
    "tabs and decimal commas": GERMAN_CSV.replace(";", "\t"),
    "quoted decimal commas": map_lines(lambda s: '"' + s.replace(";", '","') + '"', GERMAN_CSV),
    "quotes after spaces": map_lines(lambda line: '"' + line.replace(",", '", "') + '"'),
    "thousands points": GERMAN_CSV.replace("1234", "1.234").replace("22000", "22.000"),
    "thousands spaces": GERMAN_CSV.replace("1234", "1\u202f234"),
    "thousands commas": CSV.replace("1234.5", '"1,234.5"').replace("22000", '"22,000"'),
    "title": "Judgments, March\n\n" + GERMAN_CSV,
    "padded title": "\ufeffJudgments;;;;;;\nExported;today;;;;;\n;;;;;;\n" + GERMAN_CSV,
    "two header rows": "ids,ids,target,text,shop,shop,user\n" + CSV,
    "numpy header": "# " + CSV,
    "unusual spaces": CSV.replace("in stock", "in\u00a0stock").replace("\n7,b", "\n7\u00a0\0,b"),
    "sep line": "sep=;\n" + GERMAN_CSV,
    "blank rows": CSV.replace("phone\n", "phone\n\n,,,,,,\n  \n") + ",,,,,,\n",
    "header case": CSV.replace("query,doc,grade", " Query ,DOC,Grade"),
    "spaces": CSV.replace(",", ", "),
    "trailing delimiter": map_lines(lambda line: line + ","),
    "index column": "," + CSV.replace("\n", "\n5,", 4),
    "value case": CSV.replace("true", "TRUE").replace(",,TRUE,phone", ",#N/A,True,Phone"),
    "unicode forms": CSV.replace("é", "e\u0301").replace("-0.5", "−0.5").replace("0.75", "75%"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_reads_formatting_variants(read_content, text):
    assert_matches_csv(read_content(text))


def test_reads_gzip_and_other_suffixes(read_content):
    assert_matches_csv(read_content(gzip.compress(GERMAN_CSV.encode()), "data.CSV.gz"))
    assert_matches_csv(read_content(CSV.replace(",", "\t"), "export.txt"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_needs_option(read_content, encoding):
    with pytest.raises(ValueError, match=f"not UTF-8 text.*--encoding {encoding}"):
        read_content(GERMAN_CSV.encode(encoding))
    assert_matches_csv(read_content(GERMAN_CSV.encode(encoding), encoding=encoding))


def test_pandas_frames_and_parquet_match_csv(read_content, frame):
    reindexed = frame.set_axis([9, 3, 3, 1])
    for variant in (frame, reindexed, frame.convert_dtypes(), frame.astype({"device": "category"})):
        assert_matches_csv(read_dataset(variant, **OPTIONS))
        assert_matches_csv(read_content(variant.to_parquet(), "data.parquet"))
    assert_matches_csv(read_dataset(frame.astype(object), **OPTIONS))


def test_polars_frame_matches_csv():
    polars = pytest.importorskip("polars")
    frame = polars.read_csv(io.StringIO(CSV), schema_overrides={"query": polars.String})
    assert_matches_csv(read_dataset(frame, **OPTIONS))


def test_frames_do_not_need_pyarrow(run_python):
    pytest.importorskip("pandas"), pytest.importorskip("polars")
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas, polars
from experiments.io.sources import read_dataset
for library in (pandas, polars):
    frame = library.DataFrame({"q": ["a", "a"], "y": [0, 1], "x": ["50%", "2.5"]})
    print(read_dataset(frame, qid="q", label="y").features.tolist())
"""
    assert run_python("-c", script).stdout == "[[0.5], [2.5]]\n" * 2


def test_parquet_directory_is_one_table(write_file, frame):
    directory = write_file("data.parquet/_SUCCESS", "").parent
    for start in (0, 2):
        frame[start : start + 2].to_parquet(directory / f"part-{start}.parquet", index=False)
    assert_matches_csv(read_dataset(directory, **OPTIONS))


def test_dates_become_seconds_in_every_source(read_content):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    text = "query,doc,grade,day,at\n1,a,1,1970-01-03,1970-01-01T01:00:05+01:00\n1,b,0,,\n"
    frame = pandas.read_csv(io.StringIO(text), parse_dates=["day", "at"])
    for dataset in (
        read_content(text),
        read_content(text.replace("1970-01-", "1970/01/")),
        read_content(frame.to_parquet(), "data.parquet"),
        read_dataset(frame, **OPTIONS),
        read_dataset(polars.read_csv(io.StringIO(text), try_parse_dates=True), **OPTIONS),
    ):
        assert_array_equal(dataset.features, [[172800, 5], [np.nan, np.nan]])


def test_rows_beyond_sample_are_parsed_and_validated(read_content):
    text = "query;doc;grade;x;kind\n" + "".join(f"{i // 9};{i};1;{i};\n" for i in range(500))
    assert read_content(text + "99;z;0;0,5;new\n").features[-1].tolist() == [0.5, 0]
    with pytest.raises(ValueError, match="line 502: 'about 3' in 'x' is not a number"):
        read_content(text + "99;z;0;about 3;\n")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CSV, {"qid": None}, "--qid COLUMN and --label COLUMN.*'query', 'doc', 'grade', 'bm25'"),
        (CSV, {"label": "y"}, "no column 'y', which --label needs; its columns are 'query'"),
        (CSV, {"ignore": ("url",)}, "no column 'url', which --ignore needs"),
        (CSV, {"docid": None}, "'doc' holds 4 different texts in 4 rows.*--ignore doc"),
        (CSV, {"zero_based": True}, "zero_based is an option for a LETOR file"),
        (CSV, {"encoding": "x"}, "encoding 'x' is unknown"),
        ("1 qid:1 1:1\n", {}, "qid is an option for a table"),
        (CSV.replace("price", "bm25"), {}, "2 columns are called 'bm25'"),
        (CSV.replace("price", ""), {}, "column 5 holds values, but has no name"),
        (CSV.replace("\n7,b", "\n,b"), {}, "line 3: 'query' is empty"),
        (CSV.replace("\n7,", "\n1.23457E+11,"), {}, "has lost digits in a spreadsheet"),
        (CSV.replace("c,2", "c,-1"), {}, "line 4: label -1 may mean unjudged"),
        (CSV.replace("c,2", "c,"), {}, "line 4: an empty label may mean unjudged"),
        (CSV.replace("c,2", "c,good"), {}, "line 4: 'good' in 'grade' is not a number"),
        (CSV.replace("c,2", "c,1001"), {}, "above the limit of 1000"),
        (CSV.replace("12.75", "12.75 kg"), {}, "line 3: '12.75 kg' in 'price'.*--ignore price"),
        (CSV.replace("12.75", "12,75"), {}, "line 3: has 8 cells, but the header has 7"),
        (CSV.replace("\n", "\n5,", 4), {}, "line 2: has 8 cells, but the header has 7"),
        ("1,0,0.5\n1,1,0.25\n", {}, "the first row holds numbers"),
        (CSV, {"name": "data.tar.gz"}, "unpack it first"),
        (CSV[:-10], {}, "line 5: has 5 cells"),
        (CSV.replace("phone", '"phone', 1).replace("phone\n7,d", 'phone"\n7,d'), {}, "a quote"),
        (CSV + "Total,t,4,4.6,,,\n", {}, "line 6: .*a row of totals"),
        ("query;doc;grade;x\n1;a;1;1.234\n", {}, "'1.234' in 'x' may have .* --decimal"),
        ("query\tdoc\tgrade\tx\n1\ta\t1\t1,234\n", {}, "'1,234' in 'x' may have .* --decimal"),
        ("query,doc,grade,x\n1,a,1,02/03/2024\n", {}, "--date-order dmy or mdy"),
        ("query,doc,grade\n1,a,1\n", {}, "no column is left"),
        ("query,doc,grade,x\n", {}, "holds no rows"),
        ("", {}, "holds no rows"),
        ("x" * 5_000_000, {}, "longer than 4,000,000"),
        (CSV, {"name": "data.parquet"}, "not a Parquet file"),
        (CSV, {"name": "data.csv.gz"}, "corrupt gzip"),
        (CSV, {"name": "data.xlsx"}, "not a workbook"),
        (CSV, {"name": "data.feather"}, "not a Feather file"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_rejects_invalid_or_ambiguous_table(read_content, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_content(text, **options)


def test_decimal_and_categories_options_resolve_ambiguity(read_content, capsys):
    text = "query;doc;grade;x;shop_id\n1;a;1;1.234;30\n1;b;0;950;4\n"
    assert read_content(text, decimal="comma").features.tolist() == [[1234, 30], [950, 4]]
    assert "if it is an id, pass --ignore shop_id" in capsys.readouterr().err
    dataset = read_content(text, decimal="point", categories=("Shop ID",))
    assert dataset.features.tolist() == [[1.234, 0], [950, 1]]
    assert dataset.schema.categories == (None, ("30", "4"))


def test_integer_docid_column_is_not_a_feature(read_content):
    text, both_names = "query,Doc ID,grade,x\n1,007,1,0.5\n1,8,0,0.25\n", ("Doc ID", "x")
    dataset = read_content(text, docid=None)
    assert (dataset.schema.names, dataset.get_document_ids()) == (("x",), ["007", "8"])
    assert read_content(text, docid=None, categories=("doc id",)).schema.names == both_names
    assert read_content(text.replace("007", "0.7"), docid=None).schema.names == both_names


def test_rejects_text_columns_that_look_like_ids(read_content):
    rows = "".join(f"{i // 60},d{i},1,words {i // 60},b{i % 257}\n" for i in range(600))
    with pytest.raises(ValueError, match=r"'text' holds one text for each query.*--ignore text"):
        read_content("query,doc,grade,text,brand\n" + rows, ignore=("brand",))
    with pytest.raises(ValueError, match=r"'brand' holds 257 different texts.*at most 256"):
        read_content("query,doc,grade,text,brand\n" + rows, ignore=("text",))


def test_labels_are_read_without_validating_features(write_file):
    options = {"read_features": False, "keep_comments": True, "negative_labels": "unjudged"}
    path = write_file("a.csv", "q,y,doc_id,x\n1,,A b,$5\n1,2,B,?\n")
    dataset = read_dataset(path, qid="q", label="y", **options)
    assert (dataset.labels.tolist(), dataset.get_document_ids()) == ([-1, 2], ["A b", "B"])
    dataset = read_dataset(write_file("a.txt", "-2 qid:1 0:x #docid = A\n2 qid:1\n"), **options)
    assert (dataset.labels.tolist(), dataset.get_document_ids()) == ([-1, 2], ["A", "row2"])
