"""The settings of `evaluate`."""

from dataclasses import dataclass

from experiments.console.options import (
    Options,
    boolean,
    integer,
    list_of,
    number,
    one_of,
    option,
    text,
)
from experiments.data.validation import MAX_LABEL
from experiments.errors import InputError
from experiments.metrics.conventions import CONVENTIONS
from experiments.metrics.measures import parse_measure_name

THREE_COLUMN_LAYOUTS = {
    "ranklib": "QID ROW SCORE",
    "rank": "QID DOCID RANK",
    "score": "QID DOCID SCORE",
}
LAYOUT_HELP = ", ".join(f"{name} ({columns})" for name, columns in THREE_COLUMN_LAYOUTS.items())
CUTOFF_HELP = "one or several cutoffs, such as 5,10,100 (default 10)"


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Options):
    """Each field is a flag of the command `evaluate`, and a keyword of the function."""

    k: tuple[int, ...] = option((10,), list_of(integer(1, 2**31 - 1), 1000), CUTOFF_HELP, "N[,N]")
    convention: str = option(
        "standard", one_of(*CONVENTIONS), f"whose rules to follow: {', '.join(CONVENTIONS)}", "NAME"
    )
    max_label: float | None = option(
        None, number(0, MAX_LABEL), "ERR's maximum label (default: the highest; 4 for trec)", "N"
    )
    relevance_level: float | None = option(
        None,
        number(0, MAX_LABEL, above=True),
        "the lowest label that is relevant in MAP, MRR, P and recall (trec_eval -l; default: any "
        "above 0)",
        "N",
    )
    complete: bool = option(
        False, boolean, "under trec too, a judged query that the run omits scores 0 (trec_eval -c)"
    )
    layout: str | None = option(
        None, one_of(*THREE_COLUMN_LAYOUTS), f"a run's three columns: {LAYOUT_HELP}", "NAME"
    )
    score: str | None = option(
        None, text, "the column of scores, in a run that is a table (default: score)", "COLUMN"
    )
    run_qid: str | None = option(
        None, text, "the column of qids, in a run that is a table (default: detected)", "COLUMN"
    )
    run_docid: str | None = option(
        None, text, "the column of document ids in such a run (default: detected)", "COLUMN"
    )
    row_order: bool = option(
        False, boolean, "such a run has the judgments' rows in their order; ignore its document ids"
    )
    measure: str = option(
        "ndcg",
        parse_measure_name,
        f"the metric on which several runs are tested: {parse_measure_name.__doc__}",
        "NAME[@K]",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.k:
            raise InputError("k must have at least one cutoff")
