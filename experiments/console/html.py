"""HTML from template strings, with every interpolated value escaped."""

from collections.abc import Iterable
from html import escape
from string.templatelib import Template, convert

_STYLE_SHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
       max-width: 60rem; margin: 0 auto; padding: 1rem 1.2rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ccc; break-after: avoid }
h3 { font-size: 1rem; margin-bottom: .2rem; break-after: avoid }
.lead { background: #eef5fa; border-left: 4px solid #0072b2; padding: .7rem 1rem }
.warning { background: #fdf3e3; border-left: 4px solid #e69f00; padding: .5rem 1rem }
.scroll { overflow-x: auto; margin: .6rem 0 1rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .55rem; text-align: left; white-space: nowrap;
         border-bottom: 1px solid #ddd }
th { border-bottom: 2px solid #888 }
tr > :first-child { position: sticky; left: 0; background: white }
.number { text-align: right }
.grid { display: grid; gap: .5rem 1.5rem; align-items: start;
        grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
img { width: 100% }
img, table, .grid > div { break-inside: avoid }
pre { white-space: pre-wrap; background: #f4f4f4; padding: .6rem }
@media print { body { font-size: 10pt; max-width: none; padding: 0 } .scroll { overflow: visible }
               .grid { grid-template-columns: 1fr 1fr } tr > :first-child { position: static } }
"""


class Html(str):
    """Markup that `render_html` inserts without escaping. Never wrap user-supplied text in it."""


def render_html(template: Template) -> Html:
    """Render a template string such as `t"<b>{name}</b>"`.

    Interpolated `Html` and templates are inserted as markup, and other iterables item by item.
    Every other value is formatted and escaped.
    """
    return Html(
        "".join(
            part
            if isinstance(part, str)
            else _render_value(convert(part.value, part.conversion), part.format_spec)
            for part in template
        )
    )


def _render_value(value: object, format_spec: str) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, Template):
        return render_html(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "".join(_render_value(item, format_spec) for item in value)
    return escape(format(value, format_spec))


def render_page(title: str, body: object) -> Html:
    """Return a self-contained page. `body` is rendered like a value in `render_html`."""
    return render_html(t"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{Html(_STYLE_SHEET)}</style>
<h1>{title}</h1>
{body}
</html>
""")
