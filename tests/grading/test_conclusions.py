"""`extract_conclusions`."""

from experiments.grading.conclusions import extract_conclusions
from experiments.grading.starter.template import create_starter_source

TODO = "TODO: compare the algorithms by their mean NDCG@10, and explain what you find."


def test_starter_instructions_are_not_conclusions(root):
    released = (root / "tests/fixtures/release-0.2.0/filled_starter.py").read_text("utf-8")
    for source in (create_starter_source(), released):
        assert extract_conclusions(source) == ""
        assert extract_conclusions(source.replace("Conclusions (step 7).", "")) == ""


def test_finds_text_in_docstring():
    source = create_starter_source().replace(TODO, "Pairs win.\n\nBy far.")
    assert extract_conclusions(source) == "Pairs win.\n\nBy far."


def test_finds_text_in_comments():
    source = create_starter_source() + "\n# ANALYSIS\n# Pairs win.\n"
    assert extract_conclusions(source) == "ANALYSIS\nPairs win."


def test_reads_python_2():
    assert extract_conclusions('print "old"\n"""\nStep 7: it works\n"""\n') == "Step 7: it works"
