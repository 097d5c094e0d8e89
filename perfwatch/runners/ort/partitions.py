"""The trace of a session with several providers, as layers: each partition, and each node outside them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from perfwatch.engine.measurement import Profile
from perfwatch.engine.providers import PARTITION, short_name
from perfwatch.errors import UnavailableError
from perfwatch.runners.ort.trace import KERNEL_SUFFIX, Event, profile_of

_COPIES = ("MemcpyFromHost", "MemcpyToHost")
Assignment = Sequence[tuple[str, list[str]]]  # a provider, and the nodes of one of its partitions


def read_partitions(graph: Any, events: list[Event], assigned: Assignment, skip: int) -> tuple[str, Profile]:
    """The first `skip` inferences are the warm-up."""
    by_node = defaultdict(list)
    for event in _outermost(events):
        by_node[event["name"].removesuffix(KERNEL_SUFFIX)].append(event)
    if not by_node or min(map(len, by_node.values())) <= skip:
        raise UnavailableError("ONNX Runtime's profiler gave no times for some nodes. Try another release.")
    first_events = {name: seen[0]["args"] for name, seen in by_node.items()}
    partitions = _partitions(first_events, assigned)
    known = {node.name for node in graph.node}
    layers, times = [], {}
    for name, described in first_events.items():
        operator = "Reformat" if described["op_name"] in _COPIES else described["op_name"]
        shown, sources = partitions.get(name, (name, [name]))
        layers.append(
            {
                "Name": shown,
                "LayerType": PARTITION if name in partitions else operator,
                "Provider": described["provider"],
                "Metadata": "\x1e".join(f"[ONNX Layer: {node}]" for node in sources if node in known),
            }
        )
        times[shown] = [event["dur"] / 1000 for event in by_node[name][skip:]]
    return json.dumps({"Layers": layers}), profile_of(times)


def _outermost(events: list[Event]) -> list[Event]:
    """The nodes inside a loop or a branch are part of its time."""
    kernels = (event for event in events if event["cat"] == "Node" and event["name"].endswith(KERNEL_SUFFIX))
    # An event is listed when it ends, so an outer one follows those inside it.
    outer: list[Event] = []
    for event in kernels:
        if event["args"]["op_name"] in ("If", "Loop", "Scan"):
            while (
                outer and outer[-1]["ts"] >= event["ts"] and outer[-1]["ts"] + outer[-1]["dur"] > event["ts"]
            ):
                outer.pop()
        outer.append(event)
    return outer


def _partitions(nodes: dict[str, Event], assigned: Assignment) -> dict[str, tuple[str, list[str]]]:
    """A name that lasts, and the model's nodes. ONNX Runtime's own name may hold a hash of the model."""
    by_provider = defaultdict(list)
    for name in sorted(nodes, key=lambda name: int(nodes[name]["node_index"])):
        if name.startswith(f"{nodes[name]['provider']}_"):
            by_provider[nodes[name]["provider"]].append(name)
    found = {}
    for provider, names in by_provider.items():
        # It makes the partitions' nodes in the order in which it lists their contents.
        contents = [sources for owner, sources in assigned if owner == provider]
        for index, name in enumerate(names):
            sources = contents[index] if len(contents) == len(names) else []
            found[name] = f"{short_name(provider)} partition {index + 1}", sources
    return found
