"""One topic's top ten under two rankers, colored by subtopic, for a terminal or as a page."""

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Template
from typing import NamedTuple

from experiments.console.html import Html, render_page
from experiments.console.tables import format_plain_text
from experiments.diversity.collection import Collection
from experiments.diversity.cross_validation import ENGINE
from experiments.diversity.metrics import MetricSettings
from experiments.diversity.runs import rank_documents
from experiments.diversity.summary import collect_topic_metrics
from experiments.diversity.text_features import unescape_html
from experiments.harness.results import ExperimentResult

DOCUMENT_COUNT = 10
MAX_TEXT_WIDTH = 80  # In a terminal.
TAG_STYLE = "padding: 0 .5em; margin-right: .4em; border-radius: .3em"


class TaggedText(NamedTuple):
    """A document's title or a subtopic's description, and the subtopics that it is tagged with."""

    subtopics: list[str]
    text: str


@dataclass(frozen=True)
class TopTenComparison:
    """Two rankings of one topic.

    Attributes:
        title: Names the topic.
        rankings: The baseline's documents and then the ranker's, by heading.
        descriptions: For each subtopic in `rankings`; empty if the data has none.
    """

    title: str
    rankings: dict[str, list[TaggedText]]
    descriptions: dict[str, str]

    @classmethod
    def create(
        cls,
        collection: Collection,
        result: ExperimentResult,
        settings: MetricSettings,
        topic: str | None = None,
    ) -> TopTenComparison:
        """Compare the first algorithm with the engine's order, or else with `relevance`.

        Args:
            collection: The data.
            result: Its cross-validation.
            settings: The metrics' parameters in `result`.
            topic: A judged test topic. By default, the one with the median gain in alpha-nDCG.

        Returns:
            The comparison. It has one ranking if `result` has no baseline.
        """
        algorithm = result.algorithms[0]
        baseline = next((n for n in (ENGINE, "relevance") if n in result.algorithms), algorithm)
        metrics = {n: collect_topic_metrics(result, n, settings) for n in (baseline, algorithm)}
        if topic is None:
            before, after = metrics[baseline], metrics[algorithm]
            topics = sorted(after, key=lambda t: after[t].alpha_ndcg - before[t].alpha_ndcg)
            topic = topics[len(topics) // 2]

        query, search_results = collection.result_lists.get(topic, ("", []))
        titles = {item.id: unescape_html(item.title) for item in search_results}
        relevant, rankings = collection.judgments[topic], {}
        for name, topic_metrics in metrics.items():
            scores = collection.collect_test_scores(result[name])[topic]
            rankings[f"{name}: {result.metric} {topic_metrics[topic].alpha_ndcg:.3f}"] = [
                TaggedText(sorted(relevant.get(docid, ())), titles.get(docid) or docid)
                for docid in rank_documents(scores, DOCUMENT_COUNT)
            ]
        subtopics = set().union(*(item.subtopics for items in rankings.values() for item in items))
        descriptions = {
            subtopic: unescape_html(collection.descriptions.get(f"{topic}.{subtopic}", ""))
            for subtopic in sorted(subtopics, key=lambda subtopic: (len(subtopic), subtopic))
        }
        return cls(f"Topic {topic}" + (f": {query}" if query else ""), rankings, descriptions)

    def to_text(self, use_color: bool) -> str:
        """Return the legend and the rankings for a terminal, with ANSI colors if `use_color`."""

        def format_tag(subtopic: str) -> str:
            tag = f"[{format_plain_text(subtopic)}]"
            rgb = ";".join(map(str, self._compute_color(subtopic)))
            return f"\x1b[30;48;2;{rgb}m{tag}\x1b[0m" if use_color else tag

        def compute_tag_width(item: TaggedText) -> int:
            return sum(len(format_plain_text(subtopic)) + 2 for subtopic in item.subtopics)

        width = max(compute_tag_width(item) for items in self.rankings.values() for item in items)

        def format_lines(items: list[TaggedText], numbered: bool) -> Iterator[str]:
            for rank, item in enumerate(items, 1):
                tags = "".join(map(format_tag, item.subtopics))
                padding, text = (
                    " " * (width - compute_tag_width(item)),
                    format_plain_text(item.text),
                )
                yield f"{rank if numbered else '':>3} {tags}{padding} {text[:MAX_TEXT_WIDTH]}"

        title = f"{format_plain_text(self.title)} (subtopics in brackets)"
        blocks = [[title, *format_lines(self._list_legend_items(), numbered=False)]]
        for heading, items in self.rankings.items():
            blocks.append([heading, *format_lines(items, numbered=True)])
        return "\n\n".join(map("\n".join, blocks))

    def to_html(self) -> Html:
        """Return a self-contained page with the rankings side by side."""

        def render_tag(tag: str) -> Template:
            style = f"{TAG_STYLE}; background: rgb{self._compute_color(tag)}"
            return t'<mark style="{style}">{tag}</mark>'

        def render_item(item: TaggedText) -> Template:
            return t"<li>{map(render_tag, item.subtopics)}{item.text}</li>\n"

        sections = [
            t"<section><h2>{heading}</h2>\n<ol>{map(render_item, items)}</ol></section>\n"
            for heading, items in self.rankings.items()
        ]
        body = t"""<p>Each tag is a subtopic that the document covers.</p>
<ul style="list-style: none; padding: 0">{map(render_item, self._list_legend_items())}</ul>
<div class="grid">{sections}</div>"""
        return render_page(self.title, body)

    def _compute_color(self, subtopic: str) -> tuple[int, ...]:
        """Return a light RGB color. Hues are evenly spaced, and the lightness alternates."""
        index = list(self.descriptions).index(subtopic)
        hue, lightness = index / len(self.descriptions), 0.72 if index % 2 else 0.85
        return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, lightness, 0.8))

    def _list_legend_items(self) -> list[TaggedText]:
        return [
            TaggedText([subtopic], text) for subtopic, text in self.descriptions.items() if text
        ]
