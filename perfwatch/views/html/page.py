"""Fills a template, and gives the templates their ways of writing figures and names."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from perfwatch import __version__
from perfwatch.backends import backend_named
from perfwatch.engine.layer import Kind
from perfwatch.views import text
from perfwatch.views.trend import lines
from perfwatch.views.verdict import wording

# Tells our pages from other files in a folder.
SIGNATURE = '<meta name="generator" content="perfwatch">'
MOST_ROWS = 5_000  # a browser takes seconds to sort more
_HERE = Path(__file__).parent


class Crumb(NamedTuple):
    text: str
    href: str


class PageLinks(NamedTuple):
    """Where a page can lead. One that is no part of a report leads nowhere."""

    trail: Sequence[Crumb] = ()  # the pages above it
    commit_url: str | None = None  # a commit's id completes it
    engines: Mapping[str, str] = {}  # by run id
    comparisons: Mapping[str, str] = {}  # by the head's run id
    layers: str | None = None  # the page that follows the series' layers over its history
    drift: str | None = None  # the comparison over the whole of the series' drift

    def layer(self, run_id: str, position: int) -> str | None:
        """The history of the layer at that position in that run's engine."""
        return self._followed(run=run_id[:12], layer=position)

    def kind(self, kind: Kind) -> str | None:
        """The history of all layers of a kind, such as `attention`."""
        return self._followed(kind=kind)

    def layer_type(self, name: str) -> str | None:
        """The history of all layers of a `LayerType`, such as `CaskConvolution`."""
        return self._followed(type=name)

    def _followed(self, **choice: object) -> str | None:
        return None if self.layers is None else f"{self.layers}#{urlencode(choice)}"


def render(
    template: str, links: PageLinks, assets: Sequence[str] = (), library: str | None = None, **values: object
) -> str:
    """The `assets`, scripts and styles, go into the page. It loads the script at `library`."""
    script = "".join(_asset(name) for name in assets if name.endswith(".js"))
    style = "".join(_asset(name) for name in ("style.css", *assets) if name.endswith(".css"))
    page = _environment().get_template(template)
    return page.render(
        links=links,
        library=library,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )


@cache
def _asset(name: str) -> str:
    return (_HERE / "static" / name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling takes longer than a page
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        optimized=False,  # folding constants takes longer than it saves
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        ms=text.milliseconds,
        number=text.count,
        cut=text.shorten,
        short=wording.short_commit,
        cause=wording.cause_label,
        built=lambda backend: backend_named(backend).built,
        state=lines.state_word,
        size=byte_size,
        share=share,
        place=_place,
        day=day,
        prose=_prose,
    )
    environment.globals.update(
        describe_change=lines.describe_change,
        wording=wording,
        change=text.percent_change,
        signature=Markup(SIGNATURE),
        version=__version__,
    )
    return environment


def _visible(value: object) -> object:
    return text.printable(value) if type(value) is str and not value.isprintable() else value


def _prose(sentence: str) -> Markup:
    """Our messages set commands in backticks."""
    parts = sentence.split("`")
    if len(parts) % 2 == 0:
        parts = [sentence]
    forms = (Markup("{}"), Markup("<code>{}</code>"))
    return Markup().join(forms[index % 2].format(_visible(part)) for index, part in enumerate(parts))


def _place(fraction: float) -> str:
    return f"{round(fraction * 100, 3):g}%"


def share(fraction: float | None) -> str:
    return text.UNKNOWN if fraction is None else f"{fraction:.1%}"


def day(moment: datetime | None) -> str:
    return moment.date().isoformat() if moment else text.UNKNOWN


def byte_size(size: float | None) -> str:
    if size is None:
        return text.UNKNOWN
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:,.1f} {unit}"
    return f"{size:,.0f} B"
