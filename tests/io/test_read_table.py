"""`read_table` on free text: quoting, line numbers and column selection."""

import gzip
import os
import threading

import pytest

from experiments.errors import InputError
from experiments.io.tabular.reader import read_table

pytest.importorskip("pyarrow")

NAMES = ("first", "second", "label")
CSV_HEADER, TSV_HEADER = "first,second,label\n", "first\tsecond\tlabel\n"


@pytest.fixture
def open_content(write_file):
    def open_table(content, name="a.txt", **options):
        return read_table(write_file(name, content), expected_names=NAMES, **options)

    return open_table


def get_rows(table):
    return list(zip(*map(table.read_strings, NAMES), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CSV_HEADER + "a,é,1\nc,d,0\n",
        TSV_HEADER + "a\té\t1\nc\td\t0",
        "first|second|label\na|é|1\nc|d|0\n",
        "\ufeff" + (CSV_HEADER + "a,é,1\n\nc,d,0\n,,\n").replace("\n", "\r\n"),
        "My pairs\n\nFirst;Second;LABEL;\na;é;1;\nc;d;0;\n",
        "x,y,z\n" * 19 + CSV_HEADER + "a,é,1\nc,d,0\n",
        ',label,,second,first\n0,1,"x,y",é,a\n1,0,, "d", c\n',
        '"first"\t"second"\t"label"\n"a"\t"é"\t"1"\n"c"\t"d"\t"0"\n',
    ],
)
@pytest.mark.parametrize("quoted", [False, True])
def test_detects_delimiter_and_header(open_content, content, quoted):
    assert get_rows(open_content(content, quoted=quoted)) == [("a", "é", "1"), ("c", "d", "0")]


def test_delimiter_is_the_one_that_yields_expected_names(open_content):
    table = open_content("first\tsecond\tlabel\tw,x,y,z,zz\na,b,c,d,e\tf\t1\t\n")
    assert get_rows(table) == [("a,b,c,d,e", "f", "1")]


def test_quotes_in_unquoted_tsv_are_text(open_content):
    content = gzip.compress((TSV_HEADER + '"a\tb\t1\nc"\td\t0\n').encode())
    table = open_content(content, "a.tsv.gz", quoted=False)
    assert get_rows(table) == [('"a', "b", "1"), ('c"', "d", "0")]


def test_spreadsheet_tsv_is_detected_as_quoted(open_content):
    table = open_content(TSV_HEADER + '"a, b"\t"say ""c""\r\nagain"\t1\r\n\t\t\r\n', quoted=False)
    assert get_rows(table) == [("a, b", 'say "c"\nagain', "1")]


def test_quoted_tab_needs_quoted_option(open_content):
    content = TSV_HEADER + '"a\tb"\tc\t1\n'
    assert get_rows(open_content(content)) == [("a\tb", "c", "1")]
    with pytest.raises(InputError, match=r"line 2: has 4 cells.*--quoted"):
        open_content(content, quoted=False)


def test_quote_inside_unquoted_csv_cell_is_text(open_content):
    table = open_content(CSV_HEADER + '5" screen,b,1\nc,3" nail,0\n')
    assert get_rows(table) == [('5" screen', "b", "1"), ("c", '3" nail', "0")]


def test_is_row_distinguishes_line_breaks_from_stray_quotes(open_content):
    def has_label(cells):
        return cells["label"].strip('"') in ("0", "1")

    content = CSV_HEADER + '"a, b, c\n""d""",d,1\n'
    assert get_rows(open_content(content, is_row=has_label)) == [('a, b, c\n"d"', "d", "1")]
    with pytest.raises(InputError, match="line 2: a quote joins 2 lines"):
        open_content(content)
    with pytest.raises(InputError, match="line 2: a quote joins 2 lines"):
        open_content(CSV_HEADER + '"a,b,1\nc",d,0\n', is_row=has_label)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('"a,b,1\n\nc",d,0\n', "line 2: a quote joins 3 lines"),
        ('a,b,"1\nc,d,0\n', "line 2: a quote joins 2 lines"),
        ('a,b,1\n"c,d,0\ne,f,1\n', "line 3: .*a quote may be unclosed"),
        ("a,b,c,1\n", "line 2: has 4 cells, but the header has 3"),
        ("a,b,1\n\nc,d\ne,f,0\n", "line 4: has 2 cells"),
    ],
)
def test_rejects_rows_that_do_not_fit_header(open_content, rows, message):
    with pytest.raises(InputError, match=message):
        open_content(CSV_HEADER + rows)


def test_locate_row_counts_titles_blank_lines_and_line_breaks(open_content):
    long_cell = "x" * 200_000
    table = open_content(f'Title\n\n{CSV_HEADER}"a\nb",{long_cell},1\n\n,,\n \nc,d,0\n')
    assert table.locate_row(0).endswith("a.txt, line 4")
    assert table.locate_row(1).endswith("a.txt, line 9")


def test_read_strings_does_not_normalize_unicode(open_content):
    table = open_content(CSV_HEADER + "e\u0301.png,'=1,1\n")
    assert get_rows(table) == [("e\u0301.png", "'=1", "1")]
    assert [table.read_text(name).values for name in NAMES[:2]] == [["é.png"], ["=1"]]


def test_find_column_returns_first_existing_name(open_content):
    table = open_content("First,Doc-ID,label\na,b,1\n")
    assert table.find_column(None, "url", "doc id", "first") == "Doc-ID"
    assert table.find_column("url") is None


def test_columns_option_loads_only_selected_columns(open_content):
    table = open_content(CSV_HEADER + "a,b,1\nc,d,0\n", columns=["LABEL", "absent"])
    assert (table.column_names, table.read_numbers("label").tolist()) == (list(NAMES), [1, 0])
    with pytest.raises(KeyError, match="'first' is not among the loaded"):
        table.read_text("first")


def test_text_columns_keep_their_text_and_others_are_numbers(open_content):
    table = open_content(CSV_HEADER + "007,007,1\n,,\n7,NA,0\n", text_columns=["First"])
    assert get_rows(table) == [("007", "7", "1"), ("7", "", "0")]
    assert table.locate_row(1).endswith("line 4")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_reads_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CSV_HEADER + "a,b,1\n"], daemon=True).start()
    table = read_table(pipe)
    assert get_rows(table) == [("a", "b", "1")] and table.locate_row(0).endswith("line 2")


def test_block_boundary_inside_quoted_cell_loses_nothing(open_content, monkeypatch):
    """Split at a line break, the rest of such a cell would parse as a valid row."""
    monkeypatch.setattr("experiments.io.tabular.delimited.BLOCK_BYTES", 64)
    for padding in range(40):
        rows = f"{'x' * padding},b,c\n" * 101 + 'a,b,"x\ny,z,w"\n' * 3 + "a,b,c\n" * 20
        table = open_content(CSV_HEADER + rows, is_row=lambda cells: False)
        assert table.read_strings("label") == ["c"] * 101 + ["x\ny,z,w"] * 3 + ["c"] * 20
