"""Where a layer's name leads: to its box in the graph, and to its history."""

from typing import NamedTuple

from perfwatch.engine.layer import Layer
from perfwatch.views.graph.flow import is_folded
from perfwatch.views.html.page import PageLinks

# Longer names are shortened, and open with a click.
LONGEST_IN_A_TABLE = 400
LONGEST_IN_A_LIST = 110


class LinkedLayer(NamedTuple):
    name: str
    graph: str | None = None
    history: str | None = None


def linked_layer(
    links: PageLinks, run_id: str | None, position: int, layer: Layer, graph_page: str | None
) -> LinkedLayer:
    """`graph_page` is the page with that run's graph: empty for this one, and None if there is none."""
    is_drawn = graph_page is not None and not is_folded(layer, constants=False)
    graph = f"{graph_page}#node-{position}" if is_drawn else None
    return LinkedLayer(layer.name, graph, links.layer(run_id, position) if run_id else None)
