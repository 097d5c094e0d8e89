"""Reduces Graphviz's SVG to shapes, text and tooltips, so that it can stand inside a page."""

import re
from xml.etree import ElementTree

from perfwatch.errors import UnavailableError

_NAMESPACE = "http://www.w3.org/2000/svg"
_TOOLTIP = "{http://www.w3.org/1999/xlink}title"
_LAYER_ID = re.compile(r"layer(\d+)")
_TAG_ID = re.compile(r"tag\d+_to_layer(\d+)")
_SHAPES = {"g", "path", "polygon", "polyline", "ellipse", "text"}
_ATTRIBUTES = {
    *("class", "width", "height", "viewBox", "transform", "d", "points", "x", "y", "cx", "cy", "rx", "ry"),
    *("fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray"),
    *("text-anchor", "font-family", "font-size", "font-weight"),
}


def clean_svg(svg: bytes) -> bytes:
    """No script, link or id remains: ids would clash between two graphs on one page.

    A layer's group gets its position as `data-layer`, and a far link's tag that of its other end as
    `data-leads-to`.
    """
    try:
        source = ElementTree.fromstring(svg)
    except ElementTree.ParseError as error:
        raise UnavailableError(
            f"Graphviz wrote broken SVG ({error}). Try `perfwatch draw` with -of png or -of dot."
        ) from error
    root = ElementTree.Element("svg", {"xmlns": _NAMESPACE, "role": "img", "aria-label": "Engine graph"})
    _copy(source, root)
    return ElementTree.tostring(root, encoding="unicode").encode()


def _copy(source: ElementTree.Element, target: ElementTree.Element) -> None:
    node_id = source.findtext(f"{{{_NAMESPACE}}}title", "")
    if layer := _LAYER_ID.fullmatch(node_id):
        target.set("data-layer", layer[1])
    if far_link := _TAG_ID.fullmatch(node_id):
        target.set("data-leads-to", far_link[1])
    target.attrib.update({name: value for name, value in source.attrib.items() if name in _ATTRIBUTES})
    if _TOOLTIP in source.attrib:
        ElementTree.SubElement(target, "title").text = source.attrib[_TOOLTIP]
    for child in source:
        tag = child.tag.rpartition("}")[2]
        if tag == "a" or tag in _SHAPES:
            copy = ElementTree.SubElement(target, "g" if tag == "a" else tag)
            copy.text = child.text if tag == "text" else None
            _copy(child, copy)
