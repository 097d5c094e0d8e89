"""All that can be derived without the times: the layers, their kinds, costs and profile rows."""

from typing import NamedTuple

from perfwatch.engine.costs import layer_cost
from perfwatch.engine.kinds import classify
from perfwatch.engine.layer import Layer
from perfwatch.engine.layer_info import Entry, parse_layer_info
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.network import Network, measured_network
from perfwatch.engine.profile_rows import check_unmeasured, join_rows


class Structure(NamedTuple):
    layers: tuple[Layer, ...]
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


def structure_of(measurement: Measurement) -> Structure:
    profile = measurement.profile
    if measurement.layer_info is not None:
        network = measured_network(parse_layer_info(measurement.layer_info), measurement.optimization_profile)
    else:
        network = Network([Entry(name) for name in (profile.names if profile else ())], {}, ())
    names = [entry.name for entry in network.entries]
    rows = join_rows(names, profile.names) if profile else [None] * len(names)
    layers = []
    for entry, row in zip(network.entries, rows, strict=True):
        kind = classify(entry)
        cost = layer_cost(entry, kind)
        layers.append(
            Layer(
                name=entry.name,
                type=entry.type,
                kind=kind,
                inputs=entry.inputs,
                outputs=entry.outputs,
                constants=entry.constants,
                tactic=entry.exported.get("TacticName") or None,
                tactic_value=entry.exported.get("TacticValue"),
                onnx_nodes=entry.onnx_nodes,
                params=cost.params,
                macs=cost.macs,
                weight_bytes=cost.weight_bytes,
                profile_row=row,
                exported=entry.exported,
            )
        )
    if profile:
        check_unmeasured(layers, profile.omits_idle_layers)
    return Structure(tuple(layers), tuple(network.inputs or measurement.inputs), network.outputs)
