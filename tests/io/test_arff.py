"""Dense and sparse ARFF files."""

import gzip

import numpy as np
import pytest

from experiments.errors import InputError

pytest.importorskip("arff")
from experiments.io.arff import read_arff

HEADER = """@relation tiny

@attribute Cluster1 {0,1}
@attribute Cluster2 numeric
@attribute sky {0,1}
@attribute f-16 {0,1}
@attribute sea {0,1}
@data
"""
SPARSE_TEXT = HEADER + "{0 1,2 1,3 1}\n{1 1,2 1,4 1}\n{}\n{0 1,4 1}\n"
EXPECTED_ROWS = [[1, 0, 1, 1, 0], [0, 1, 1, 0, 1], [0, 0, 0, 0, 0], [1, 0, 0, 0, 1]]
DENSE_TEXT = HEADER + "".join(", ".join(map(str, row)) + "\n" for row in EXPECTED_ROWS)


@pytest.fixture
def read_content(write_file):
    return lambda content, name="a.arff": read_arff(write_file(name, content))


@pytest.mark.parametrize(
    "text",
    [
        SPARSE_TEXT,
        DENSE_TEXT,
        DENSE_TEXT.replace("0, 0, 0, 0, 0", "{}"),
        DENSE_TEXT.replace("\n", ",,,\r\n") + ",,,,\r\n",
        DENSE_TEXT.replace("\n", "\r"),
        "\ufeff% a comment\r\n" + SPARSE_TEXT.replace("\n", "\r\n\r\n").strip(),
        SPARSE_TEXT.replace("@attribute", "@ATTRIBUTE")
        .replace("@data", "@DATA")
        .replace(" ", "\t"),
        SPARSE_TEXT.replace("sky ", "'sky'").replace("{0 1,4 1}", "{ 4 1, 0 '1', 1 0.0 }"),
        SPARSE_TEXT.replace("\n", " % it's 100% a comment, {0 1}\n"),
        DENSE_TEXT.replace("\n", "% a comment\n"),
        SPARSE_TEXT.encode() + b"% caf\xe9",
    ],
)
def test_reads_formatting_variants(read_content, text):
    names, kinds, values, relation = read_content(text)
    assert relation == "tiny"
    assert names == ["Cluster1", "Cluster2", "sky", "f-16", "sea"]
    assert kinds[:2] == [("0", "1"), "numeric"]
    assert values.toarray().tolist() == EXPECTED_ROWS


def test_reads_gzip(read_content):
    assert (
        read_content(gzip.compress(DENSE_TEXT.encode()), "a.arff.gz").values.toarray().tolist()
        == EXPECTED_ROWS
    )


def test_reads_escaped_quotes_and_quoted_percent_signs(read_content):
    names, kinds, values, _ = read_content(
        "@attribute 'dogs\\'' {'it\\'s', '5%, or so' , no}\n"
        '@attribute "a \\"b\\" %" integer\n@attribute note string\n'
        "@data\n'5%, or so',1.5,'don\\'t' % a comment\n'it\\'s',?,x\n"
    )
    assert names == ["dogs'", 'a "b" %', "note"]
    assert kinds == [("it's", "5%, or so", "no"), "numeric", "string"]
    np.testing.assert_equal(values.toarray(), [[1, 1.5, np.nan], [0, np.nan, np.nan]])


@pytest.mark.parametrize("last_row", ["{0 ?}", "?,0,no"])
def test_omitted_nominal_value_is_first_declared(read_content, last_row):
    header = "@attribute a {1,0}\n@attribute b {0,1}\n@attribute c {no,yes}\n@data\n"
    values = read_content(header + "{}\n{0 0,1 1,2 yes}\n{0 1}\n" + last_row).values.toarray()
    np.testing.assert_equal(values, [[1, 0, 0], [0, 1, 1], [1, 0, 0], [np.nan, 0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "{0 1,2", "line 9: .*truncated"),
        (HEADER + "{5 1}", "line 9: .*below 5"),
        (HEADER + "\n{1 1,1 1}", "line 10: an index occurs twice"),
        (HEADER + "{1 x}", "line 9: .*not a number"),
        (HEADER + "1,x,0,0,0", "line 9: .*not a number"),
        (HEADER + "{0 2}", "line 9: .*not among those"),
        (HEADER + "1,0,1", "line 9: expected 5 values"),
        (HEADER, "no rows"),
        (HEADER[:-6], "no @data"),
        ("", "no @data"),
        ("a,b\n1,2\n", "line 1: expected @attribute"),
        ("@attribute a {" + "x," * 100 + "y z}", "line 1: expected @attribute"),
        (SPARSE_TEXT.encode("utf-16"), "UTF-16"),
    ],
)
def test_rejects_invalid_file(read_content, text, message):
    with pytest.raises(InputError, match=rf"a\.arff.*{message}"):
        read_content(text)
