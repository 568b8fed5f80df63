"""Files of text pairs and of word vectors, in the forms that users have."""

import gzip
import re

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("pyarrow")
pytest.importorskip("regex")
pytest.importorskip("sklearn")

from experiments.errors import InputError
from experiments.similarity.settings import PairTableSettings
from experiments.similarity.text.experiment import drop_shared_pairs
from experiments.similarity.text.pair_files import load_pair_dataset, read_pairs
from experiments.similarity.text.pairs import PairDataset, TextPairs
from experiments.similarity.text.vocabulary import HASH_BUCKETS, build_vocabulary
from experiments.similarity.text.word_vectors import read_word_vectors

CSV_HEADER = "question1,question2,is_duplicate\n"
TSV_HEADER = CSV_HEADER.replace(",", "\t")
MSRP_HEADER = "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n"


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="train.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def list_rows(pairs):
    rows = zip(pairs.indices, pairs.is_duplicate.tolist(), strict=True)
    return [(pairs.texts[i], pairs.texts[j], is_duplicate) for (i, j), is_duplicate in rows]


@pytest.mark.parametrize(
    "content",
    [
        CSV_HEADER + "a,é,1\nc,d,0\n",
        TSV_HEADER + "a\té\t1\nc\td\t0",
        CSV_HEADER + "a,é,Yes\nc,d,no\n",
        "\ufeff" + (CSV_HEADER + "a,é,1\n\nc,d,0\n,,\n").replace("\n", "\r\n"),
        "My pairs\n\nQuestion 1;Question 2;Is duplicate;\na;é;TRUE;\nc;d;FALSE;\n",
        ',label,note,sentence2,sentence1\n0,1.0,"x,y",é,a\n1,0.0,, "d", c\n',
        '"question1"\t"question2"\t"is_duplicate"\n"a"\t"é"\t"1"\n"c"\t"d"\t"0"\n',
        "sep=;\r\nquestion1;question2;is_duplicate\r\na;é;1,0\r\nc;d;0,0\r\n",
        ("\ufeff" + MSRP_HEADER + "1\t7\t8\ta\té\n0\t9\t3\tc\td\n").replace("\n", "\r\n"),
    ],
)
def test_dialects_give_same_pairs(write_file, content):
    assert list_rows(read_pairs(write_file(content))) == [("a", "é", True), ("c", "d", False)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_needs_its_option(write_file, encoding):
    path = write_file((CSV_HEADER + "a,é,1\n").encode(encoding))
    with pytest.raises(InputError, match=r"train\.csv.*--encoding"):
        read_pairs(path)
    assert list_rows(read_pairs(path, PairTableSettings(encoding=encoding))) == [("a", "é", True)]


def test_texts_are_not_parsed_as_numbers_or_missing_values(write_file):
    path = write_file(CSV_HEADER + "007,NA,1\n1.50,null,0\n")
    assert list_rows(read_pairs(path)) == [("007", "NA", True), ("1.50", "null", False)]


def test_quotes_in_tsv_are_text(write_file):
    content = gzip.compress((TSV_HEADER + '"a\tb\t1\nc"\td\t0\n').encode())
    pairs = read_pairs(write_file(content, "train.tsv.gz"))
    assert list_rows(pairs) == [('"a', "b", True), ('c"', "d", False)]


def test_quoted_option_allows_tab_in_field(write_file):
    pairs = read_pairs(write_file(TSV_HEADER + '"a\tb"\tc\t1\n'), PairTableSettings(quoted=True))
    assert list_rows(pairs) == [("a\tb", "c", True)]


def test_spreadsheet_quotes_in_tsv_are_detected(write_file):
    path = write_file(TSV_HEADER + '"a, b"\t"say ""c""\r\nagain"\t1\r\n\t\t\r\n')
    assert list_rows(read_pairs(path)) == [("a, b", 'say "c"\nagain', True)]


def test_line_breaks_and_empty_texts_are_kept(write_file, capsys):
    pairs = read_pairs(write_file(CSV_HEADER + '"a, b, c\n""d""",d,1\n,e,0\n'))
    assert list_rows(pairs) == [('a, b, c\n"d"', "d", True), ("", "e", False)]
    assert "line 4: a text is empty" in capsys.readouterr().err


def test_named_columns_and_graded_label(write_file):
    path = write_file("id;Left;Right;how alike\n1;a;b;4,5\n2;c;d;3,9\n3;e;f;4\n")
    settings = PairTableSettings(columns="left,right,how alike", label_threshold=4)
    expected = [("a", "b", True), ("c", "d", False), ("e", "f", True)]
    assert list_rows(read_pairs(path, settings)) == expected
    with pytest.raises(InputError, match=r"line 2: .*--label-threshold"):
        read_pairs(path, PairTableSettings(columns=settings.columns))
    with pytest.raises(InputError, match=r"--columns.*'id', 'Left', 'Right'"):
        read_pairs(path)
    with pytest.raises(InputError, match="3 different names"):
        read_pairs(path, PairTableSettings(columns="left,right"))


def test_sick_directory_loads(write_file):
    header = "pair_ID\tsentence_A\tsentence_B\trelatedness_score\tentailment_judgment\n"
    for name, count in (("train", 4), ("trial", 2), ("test_annotated", 3)):
        lines = "".join(f"{k}\ta\tb{k}\t{k + 1.5}\tNEUTRAL\n" for k in range(count))
        path = write_file(header + lines, f"SICK_{name}.txt")
    splits = load_pair_dataset(path.parent, PairTableSettings(label_threshold=2)).splits.values()
    assert [(len(pairs), pairs.is_duplicate.sum()) for pairs in splits] == [(4, 3), (2, 1), (3, 2)]


def test_unlabelled_glue_test_file_is_replaced_by_training_pairs(write_file, capsys):
    lines = "".join(f'{k % 2}\t1\t2\t"a {k}\tb\n' for k in range(20))
    for name in ("train.tsv", "dev.tsv", "msr_paraphrase_train.txt"):
        write_file(MSRP_HEADER + lines, name)
    write_file("1\t2\n", "dev_ids.tsv")
    path = write_file(MSRP_HEADER.replace("Quality", "index") + "0\t1\t2\ta\tb\n", "test.tsv")
    assert [len(pairs) for pairs in load_pair_dataset(path.parent).splits.values()] == [18, 20, 2]
    assert "test.tsv has no labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV_HEADER + '"a,b,1\nc",d,0\n', "line 2: a quote joins 2 lines"),
        (CSV_HEADER + '"a,b,1\n\nc",d,0\n', "line 2: a quote joins 3 lines"),
        (CSV_HEADER + 'a,b,1\n"c,d,0\ne,f,1\n', "line 3: .*unclosed"),
        (CSV_HEADER + "a,b,c,1\n", "line 2: has 4 cells"),
        (TSV_HEADER + '"a\tb"\tc\t1\n', "line 2: has 4 cells.*--quoted"),
        (CSV_HEADER + "a" * 100_001 + ",b,1\n", "line 2: .* at most 100,000 characters"),
        (CSV_HEADER + "a,b,1\nc,d,\n", "line 3: the label must be 0 or 1"),
        ("question1,question2,label,label\na,b,1,0\n", "2 columns are called 'label'"),
        ("a,b,1\nc,d,0\n", "expected a header"),
        ("", "no rows"),
        (CSV_HEADER, "no rows"),
    ],
    ids=lambda value: value[-40:],
)
def test_read_pairs_rejects_invalid_table(write_file, content, message):
    with pytest.raises(InputError, match=re.escape("train.csv") + f".*{message}"):
        read_pairs(write_file(content))


def test_missing_splits_are_held_out_from_train(write_file):
    path = write_file(CSV_HEADER + "".join(f"a{k},b{k},{k % 2}\n" for k in range(100)))
    dataset = load_pair_dataset(path.parent)
    rows = [row for pairs in dataset.splits.values() for row in list_rows(pairs)]
    assert sorted(rows) == sorted(list_rows(read_pairs(path)))
    assert (len(dataset.test), dataset.test.is_duplicate.sum(), len(dataset.dev)) == (10, 5, 9)
    assert not dataset.train.find_shared_pairs(dataset.test).any()


def test_pairs_in_several_splits_are_dropped_from_training(capsys):
    train, dev, test = (
        TextPairs.from_rows([(*pair, True) for pair in pairs.split()])
        for pairs in ("ab cd ef gh", "cd ij kl", "ba kl")
    )
    splits = drop_shared_pairs(PairDataset("pairs", train, dev, test)).splits.values()
    actual = [" ".join(a + b for a, b, _ in list_rows(pairs)) for pairs in splits]
    assert actual == ["ef gh", "cd ij", "ba kl"]
    assert "1 train pairs are test pairs" in capsys.readouterr().err
    with pytest.raises(InputError, match="all the train pairs are also test pairs"):
        drop_shared_pairs(PairDataset("pairs", train, dev, train))


def test_random_negatives_are_from_other_classes():
    rows = [("a", "b", True), ("c", "b", True), ("d", "e", True), ("a", "f", False)]
    samples = map(TextPairs.from_rows(rows).sample_random_negatives, range(40))
    sampled_rows = {row for sample in samples for row in list_rows(sample)}
    assert {a + b for a, b, is_duplicate in sampled_rows if is_duplicate} == {"ab", "cb", "de"}
    expected = {a + b for a in "ac" for b in "def"} | {"d" + b for b in "abcf"}
    assert {a + b for a, b, is_duplicate in sampled_rows if not is_duplicate} == expected


def test_every_quora_row_is_read(real_data):
    splits = load_pair_dataset(real_data / "quora").splits.values()
    assert [len(pairs) for pairs in splits] == [49_258, 10_000, 10_000]


@pytest.mark.parametrize("header", [b"", b"5 2\r\ncaf\xe9 1 1\n"])
def test_word_vectors_initialize_embeddings(write_file, header):
    path = write_file(header + b"Cat 3 4 \n. . 0 0\ncat 9 9\ndog -3 4e0\n", "vectors.txt")
    rng = np.random.default_rng(0)
    vocabulary, embeddings = build_vocabulary(["cat dog owl owl bat"], path, rng)
    assert (vocabulary.words, embeddings.shape) == (["cat", "dog", "owl"], (HASH_BUCKETS + 3, 2))
    np.testing.assert_allclose(embeddings[HASH_BUCKETS:-1] * 1250**0.5, [[3, 4], [-3, 4]], 1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\ncat 1\n", "line 2: expected a word and 2"),
        ("a 1 2\ncat 1.0 2.0 3.0\n", "line 2: expected a word and 2"),
        ("cat 1 nan\n", "line 1: expected a word and 2 finite"),
        ("3 2\ncat 1 2\n", "truncated"),
        ("1 99999999\n", "line 1"),
        ("dog 1 2\n", "none of the words"),
    ],
)
def test_read_word_vectors_rejects_invalid_file(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_word_vectors(write_file(content, "vectors.txt"), {"cat"})
