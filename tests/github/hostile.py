"""Names that try to be more than text, and a reading of Markdown that would notice."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

NAMES = [
    "<img src=x onerror=alert(1)>",
    "a`b``c",
    "`",
    "a|b\\|c",
    "line\n::error::injected\r\n# heading",
    "@octocat",
    "::error::injected",
    "##[error]injected",
    "$(touch pwned)",
    "../../escape",
    "[link](https://example.invalid) www.example.invalid",
    "</details><!-- x",
    "**bold** _it_ ~~gone~~ :tada: #12 GH-3 $x$ &amp;",
]
OUR_TAGS = {"h2", "h3", "p", "code", "pre", "strong", "em", "ul", "li", "blockquote", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
# What GitHub turns into mentions, links, emoji and mathematics after rendering, anywhere but in code.
_ACTED_ON = re.compile(r"@\w|#\d|GH-\d|://|www\.|:\w+:|\$")


class Page(HTMLParser):
    """Markdown as a browser would get it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.code, self.words, self.tables = set(), [], "", []
        self.open = []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.open.append(tag)
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "code" in self.open:
            self.code.append(data)
        else:
            self.words += data + " "
        if {"td", "th"} & set(self.open):
            self.tables[-1][-1][-1] += data


def assert_inert(markdown):
    page = Page(markdown)
    assert page.tags <= OUR_TAGS
    assert not page.open
    assert not _ACTED_ON.search(page.words)
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in markdown.splitlines())
    return page
