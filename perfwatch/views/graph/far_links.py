"""The links to draw as a tag, not a line.

Graphviz's work grows with the layers that each line passes, so a mask that every block reads stalls it.
"""

from collections.abc import Collection, Sequence

from perfwatch.views.graph.flow import GraphLink, GraphNode

_LONG_LINK = 24  # in layers passed
_MOST_LAYERS_PASSED = 1000  # by all long links together


def far_links(links: Sequence[GraphLink], shown: Collection[int]) -> set[GraphLink]:
    """None while the long links are few, and never one that holds the graph together."""
    spans = _spans(links, shown)
    if sum(span for span in spans.values() if span > _LONG_LINK) <= _MOST_LAYERS_PASSED:
        return set()
    parents: dict[GraphNode, GraphNode] = {}
    far = set()
    for link in sorted(spans, key=spans.__getitem__):
        source, target = _root(parents, link.source), _root(parents, link.target)
        if source != target:
            parents[target] = source
        elif spans[link] > _LONG_LINK:
            far.add(link)
    return far


def _spans(links: Sequence[GraphLink], shown: Collection[int]) -> dict[GraphLink, int]:
    place = {GraphNode("layer", position): index for index, position in enumerate(sorted(shown))}
    # An input or a constant stands by its first reader.
    return {
        link: place[link.target] - place.setdefault(link.source, place[link.target])
        for link in links
        if link.target in place and (link.source in place or link.source.role != "layer")
    }


def _root(parents: dict[GraphNode, GraphNode], node: GraphNode) -> GraphNode:
    """The node that stands for all those joined to this one."""
    while node in parents:
        parents[node] = parents.get(parents[node], parents[node])
        node = parents[node]
    return node
