"""An engine as a Graphviz graph."""

import re

from graphviz import Digraph

from perfwatch.engine.derive import Engine
from perfwatch.engine.layer import Tensor
from perfwatch.errors import InputError
from perfwatch.views.graph.drawing import Drawing, choose_coloring
from perfwatch.views.graph.far_links import far_links
from perfwatch.views.graph.flow import GraphLink, GraphNode, trace_flow
from perfwatch.views.graph.labels import NAME_LINES, layer_cells, layer_tooltip, tensor_cells, tensor_tooltip
from perfwatch.views.graph.marks import baseline_captions, mark_layers
from perfwatch.views.graph.markup import cell, label, names_within, row_of, swatch, wrapped
from perfwatch.views.graph.render import check_size
from perfwatch.views.graph.selection import select_layers
from perfwatch.views.palette import KIND_COLORS, precision_color, text_color, tint
from perfwatch.views.text import count, milliseconds, shorten

_FONT = "Helvetica"
_INK = "#333333"
_GRAPH = {"bgcolor": "white", "fontname": _FONT, "fontsize": "11", "labelloc": "t", "pad": "0.2"}
_SPACING = {"nodesep": "0.35", "ranksep": "0.25"}
# Beyond this many edges, Graphviz's search for the tidiest layout takes minutes, so it is cut short.
_MANY_LINKS = 600
_QUICK_LAYOUT = {"nslimit": "2", "nslimit1": "2", "mclimit": "0.2"}
_LONGEST_STEP = 2
_TAG_LINES = 2
_NODE = {"shape": "box", "fontname": _FONT, "fontsize": "11", "margin": "0.12,0.05", "height": "0.2"}
_EDGE = {"fontname": _FONT, "fontsize": "9", "fontcolor": _INK, "arrowsize": "0.7", "penwidth": "1.5"}
_TENSOR = {"style": "rounded,filled", "fillcolor": "white", "fontsize": "9", "penwidth": "1.5"}
_TAG = {"style": "rounded,dashed", "fontsize": "9", "penwidth": "1.5"}
_BINDING = {"style": "rounded,filled", "fillcolor": "#EEEEEE", "peripheries": "2", "color": _INK}
_REFORMAT = {"style": "filled", "peripheries": "2", "penwidth": "3", "color": KIND_COLORS["reformat"]}


def engine_dot(engine: Engine, drawing: Drawing, for_layout: bool = False) -> Digraph:
    """Raises InputError if the drawing selects no layers or, `for_layout`, too many."""
    return _Builder(engine, drawing).build(for_layout)


def _tensor_style(tensor: Tensor) -> dict[str, str]:
    return {"color": precision_color(tensor.dtype), "tooltip": tensor_tooltip(tensor)}


class _Builder:
    """Nodes get made-up ids, so that names appear only in labels and tooltips, which escape them."""

    def __init__(self, engine: Engine, drawing: Drawing) -> None:
        self._engine, self._drawing = engine, drawing
        self._flow = trace_flow(engine, drawing.constants)
        if not self._flow.layers:
            raise InputError("the engine has no layer that does work, so there is nothing to draw.")
        self._shown = select_layers(engine, self._flow, drawing)
        self._coloring = choose_coloring([engine.layers[at] for at in self._shown], drawing.color_by)
        self._marks = mark_layers(drawing.changes or (), engine.totals.layer_sum_ms)
        self._graph = Digraph("engine", graph_attr=_GRAPH | _SPACING, node_attr=_NODE, edge_attr=_EDGE)
        self._names = names_within((layer.name for layer in engine.layers), NAME_LINES)
        self._ids: dict[object, str] = {}
        self._joined: set[tuple[str, str, Tensor | None]] = set()

    def build(self, for_layout: bool) -> Digraph:
        if for_layout:
            check_size(2 * len(self._shown))  # a node and an edge each, at least
        for position in sorted(self._shown):
            self._add_layer(position)
        links = [link for link in self._flow.links if self._shown & {link[0].position, link[1].position}]
        far = far_links(links, self._shown)
        origins = names_within(
            (self._name(link.source) for link in links if link in far), _TAG_LINES, "from "
        )
        for link in links:
            if link in far and link.tensor:
                self._add_far_link(link, link.tensor, origins[self._name(link.source)])
            else:
                self._add_link(link)
        if len(links) > _MANY_LINKS:
            self._graph.graph_attr.update(_QUICK_LAYOUT)
        self._graph.graph_attr["label"] = self._caption(any(link.tensor is None for link in links))
        return self._graph

    def _add_layer(self, position: int) -> None:
        layer, drawing = self._engine.layers[position], self._drawing
        fill, outline = self._paint(self._coloring.color(layer))
        style = {"style": "rounded,filled", "color": outline, "fillcolor": fill, "penwidth": "2"}
        if layer.is_reformat:
            style |= _REFORMAT
        if drawing.layer_style:
            style |= drawing.layer_style(position)
        if position in drawing.highlighted:
            style |= {"color": "black", "penwidth": "6"}
        if re.fullmatch("#[0-9A-Fa-f]{6}", style["fillcolor"]):
            style.setdefault("fontcolor", text_color(style["fillcolor"]))
        cells = list(layer_cells(layer, self._names[layer.name], self._engine.totals.layer_sum_ms, drawing))
        if mark := self._marks.get(position):
            cells.insert(0, mark.banner)
        text = {"label": label(cells), "tooltip": layer_tooltip(layer, mark.notes if mark else [])}
        self._graph.node(f"layer{position}", **(text | style))

    def _paint(self, color: str) -> tuple[str, str]:
        """The fill and the outline. Reformats get a stronger fill than the rest."""
        paleness = self._coloring.paleness * (0.5 if color == KIND_COLORS["reformat"] else 1)
        return tint(color, paleness), color if paleness else _INK

    def _add_link(self, link: GraphLink) -> None:
        source, target = self._end(link.source, link), self._end(link.target, link)
        tensor, weight = link.tensor, self._weight(link)
        if tensor is None:
            self._graph.edge(
                source, target, style="dotted", color=_INK, tooltip="runs next", weight=weight, minlen="2"
            )
        elif self._drawing.regions and link.source.role == link.target.role == "layer":
            text = label(tensor_cells(tensor, self._drawing.region_names))
            region = self._node_once((link.source, tensor), label=text, **_tensor_style(tensor), **_TENSOR)
            self._join(source, region, tensor, weight, labelled=False)
            self._join(region, target, tensor, weight, labelled=False)
        else:
            # An input's or output's own node already says what it is.
            self._join(source, target, tensor, weight, tensor not in (link.source.tensor, link.target.tensor))

    def _name(self, node: GraphNode) -> str:
        return node.tensor.name if node.tensor else self._engine.layers[node.position].name

    def _add_far_link(self, link: GraphLink, tensor: Tensor, origin: str) -> None:
        source = link.source
        tag = _tensor_style(tensor) | _TAG
        cells = [*map(cell, wrapped(origin, _TAG_LINES)), *tensor_cells(tensor, self._drawing.region_names)]
        arrival = self._tag(link, source, label=label(cells), **tag)
        self._join(arrival, self._end(link.target, link), tensor, "1", labelled=False)
        if source.role == "layer":
            departure = self._tag(("far", source), link.target, label="read further down", **tag)
            self._join(self._end(source, link), departure, tensor, "1", labelled=False)

    def _tag(self, key: object, other_end: GraphNode, **attributes: str) -> str:
        """Its id names the layer that a click on it leads to. Of several readers, that is the first."""
        if key not in self._ids and other_end.role == "layer":
            self._ids[key] = f"tag{len(self._ids)}_to_layer{other_end.position}"
            self._graph.node(self._ids[key], **attributes)
        return self._node_once(key, **attributes)

    def _weight(self, link: GraphLink) -> str:
        """Heavy edges stay straight: the main path runs down the middle, and skips and constants go round."""
        source, target = link.source, link.target
        is_skip = source.role == target.role == "layer" and target.position - source.position > _LONGEST_STEP
        return "1" if is_skip or source.role == "constant" else "8"

    def _join(self, source: str, target: str, tensor: Tensor, weight: str, labelled: bool) -> None:
        edge = (source, target, tensor if labelled else None)
        if edge in self._joined:
            return
        self._joined.add(edge)
        cells = tensor_cells(tensor, self._drawing.region_names, self._drawing.tensor_formats)
        text = label(cells, padded=True) if labelled and cells else None
        self._graph.edge(source, target, text, weight=weight, **_tensor_style(tensor))

    def _end(self, node: GraphNode, link: GraphLink) -> str:
        if node.position in self._shown:
            return f"layer{node.position}"
        if node.tensor is None:  # a layer outside the selection: one stub on each side of a drawn layer
            key = ("before", link.target) if node == link.source else ("after", link.source)
            return self._node_once(key, label="…", shape="plaintext", tooltip="layers that are not drawn")
        name = {"label": label(tensor_cells(node.tensor, named=True)), "tooltip": tensor_tooltip(node.tensor)}
        if node.role == "constant":
            return self._node_once(node, **name, **_TENSOR | {"color": KIND_COLORS["constant"]})
        return self._node_once(node, **name, **_BINDING)

    def _node_once(self, key: object, **attributes: str) -> str:
        if key not in self._ids:
            self._ids[key] = f"node{len(self._ids)}"
            self._graph.node(self._ids[key], **attributes)
        return self._ids[key]

    def _caption(self, dotted: bool) -> str:
        engine, drawn = self._engine, len(self._shown)
        layers = f"{count(len(engine.layers))} layer{'' if len(engine.layers) == 1 else 's'}"
        facts = [layers if drawn == len(engine.layers) else f"{count(drawn)} of {layers}"]
        if engine.totals.layer_sum_ms is not None:
            facts.append(f"layer sum {milliseconds(engine.totals.layer_sum_ms)} ms")
        cells = [cell(", ".join(facts), bold=True, size=13)]
        if gpu := engine.measurement.device.name:
            cells.append(cell(shorten(gpu, 60)))
        if len(self._flow.layers) < len(engine.layers) and drawn == len(self._flow.layers):
            hidden = "No-ops" if self._drawing.constants else "No-ops and constants"
            cells.append(cell(f"{hidden} are left out.", size=9))
        if dotted:
            cells.append(cell("A dotted arrow shows only the order of execution.", size=9))
        if self._drawing.changes is not None:
            heading, *gone = baseline_captions(self._drawing.changes, engine.totals.layer_sum_ms)
            cells += [cell(heading, bold=True), *(cell(line, size=9) for line in gone)]
        if self._drawing.legend and self._coloring.legend and not self._drawing.layer_style:
            paints = [(text, *self._paint(color)) for text, color in self._coloring.legend.items()]
            cells.append(row_of(swatch(text, fill, line, text_color(fill)) for text, fill, line in paints))
        return label([*cells, cell("")])
