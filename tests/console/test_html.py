"""HTML escaping."""

from experiments.console.html import Html, render_html


def test_render_html_escapes_every_value_except_markup():
    name, items = '<"a&b">', [t"<li>{'<'}</li>", Html("<hr>"), "<hr>"]
    actual = render_html(t"<p title='{name}'>{0.5:.2f} {name!r:.3}</p>{items}")
    paragraph = "<p title='&lt;&quot;a&amp;b&quot;&gt;'>0.50 &#x27;&lt;&quot;</p>"
    assert actual == paragraph + "<li>&lt;</li><hr>&lt;hr&gt;"
