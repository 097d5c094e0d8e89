"""An engine as a page: its totals, charts, findings, layers and graph."""

import re
from typing import NamedTuple

from markupsafe import Markup

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Layer
from perfwatch.engine.work import work_of
from perfwatch.gate.explain.lint_groups import by_remedy, group_findings
from perfwatch.runs.run import Commit
from perfwatch.views.engine.lint import describe_extent
from perfwatch.views.graph.drawing import choose_coloring
from perfwatch.views.graph.labels import describe_time, source_nodes
from perfwatch.views.html import engine_charts
from perfwatch.views.html.layer_links import LONGEST_IN_A_LIST, LONGEST_IN_A_TABLE, linked_layer
from perfwatch.views.html.page import MOST_ROWS, PageLinks, render
from perfwatch.views.html.roofline import roofline
from perfwatch.views.palette import KIND_COLORS, precision_color
from perfwatch.views.text import short_names
from perfwatch.views.trend.lines import TOTALS

_SLOWEST = 10
_LONGEST_ON_A_BAR = 52
_LONGEST_TACTIC = 44
# A `<` in a name is escaped, so only an element can match.
_LAYER_NODE = re.compile(r'<g data-layer="(\d+)"')


class EngineSubject(NamedTuple):
    """Whose engine a page shows. An export has only a name."""

    name: str
    commit: Commit | None = None
    run_id: str | None = None


def engine_page(subject: EngineSubject, engine: Engine, graph_svg: str | None, links: PageLinks) -> str:
    """`graph_svg` comes from `engine_svg`."""
    layers = engine.layers
    names = [layer.name for layer in layers]
    graph_page = "" if graph_svg else None
    linked = [linked_layer(links, subject.run_id, at, layer, graph_page) for at, layer in enumerate(layers)]
    by_time = sorted(enumerate(layers), key=lambda pair: -(pair[1].latency_ms or 0))
    written = [_written_bytes(layer) for layer in layers]
    weights = [layer.weight_bytes for layer in layers]
    # An operation that launches nothing reuses its input's memory.
    allocated = [
        None if layer.kind in ("noop", "constant") else size
        for layer, size in zip(layers, written, strict=True)
    ]
    return render(
        "engine.html",
        links,
        ["state.js", "tables.js", "charts.js", "graph.js"],
        subject=subject,
        engine=engine,
        totals=TOTALS,
        kind_colors=KIND_COLORS,
        kinds=[kind for kind in KIND_COLORS if any(layer.kind == kind for layer in layers)],
        rows=sorted(by_time[:MOST_ROWS], key=lambda pair: pair[0]),
        work=work_of(layers),
        written=written,
        linked=linked,
        linked_by_name={layer.name: layer for layer in reversed(linked)},
        in_table=short_names(names, LONGEST_IN_A_TABLE),
        in_list=short_names(names, LONGEST_IN_A_LIST),
        in_bars=short_names(names, _LONGEST_ON_A_BAR),
        tactics=short_names((layer.tactic for layer in layers if layer.tactic), _LONGEST_TACTIC),
        types=sorted({layer.type for layer in layers if layer.type}),
        slowest=[pair for pair in by_time[:_SLOWEST] if pair[1].latency_ms],
        time_by_layer=engine_charts.time_by_layer(layers),
        by_type=engine_charts.breakdown(
            layers, lambda layer: layer.type, lambda layer: KIND_COLORS[layer.kind]
        ),
        by_precision=engine_charts.breakdown(
            layers, lambda layer: layer.precision, lambda layer: precision_color(layer.precision)
        ),
        distribution=engine_charts.distribution(layers),
        treemap=engine_charts.treemap(layers),
        weights=engine_charts.size_by_layer(layers, weights),
        weight_bytes=sum(filter(None, weights)),
        activations=engine_charts.size_by_layer(layers, allocated),
        activation_bytes=sum(filter(None, allocated)),
        roofline=roofline(engine),
        findings=group_findings(engine),
        by_remedy=by_remedy,
        describe_extent=describe_extent,
        graph=graph_svg and _graph_view(engine, graph_svg),
    )


def _written_bytes(layer: Layer) -> int | None:
    sizes = [tensor.size_bytes for tensor in layer.outputs]
    return None if not sizes or None in sizes else sum(filter(None, sizes))


class GraphView(NamedTuple):
    """What the page's script needs to search and colour the graph."""

    svg: Markup
    layers: dict[int, dict[str, object]]  # those that are drawn, by position
    legends: dict[str, dict[str, str]]  # for each way to colour but time, which follows the page's theme
    slowest_ms: float


def _graph_view(engine: Engine, svg: str) -> GraphView:
    """`svg` comes from `engine_svg`, which leaves nothing in it but shapes and text."""
    drawn = {position: engine.layers[position] for position in map(int, _LAYER_NODE.findall(svg))}
    colorings = {by: choose_coloring(list(drawn.values()), by) for by in ("type", "precision")}
    slowest_ms = max((layer.latency_ms or 0 for layer in drawn.values()), default=0)
    return GraphView(
        Markup(_LAYER_NODE.sub(r'\g<0> id="node-\1"', svg)),
        {
            position: {
                "colors": {by: coloring.color(layer) for by, coloring in colorings.items()},
                "share": round((layer.latency_ms or 0) / (slowest_ms or 1), 6),
                "time": describe_time(layer, engine.totals.layer_sum_ms),
                "words": " ".join(
                    filter(None, (layer.type, layer.kind, layer.precision, source_nodes(layer)))
                ),
            }
            for position, layer in drawn.items()
        },
        {by: coloring.legend for by, coloring in colorings.items()},
        slowest_ms,
    )
