"""Early TensorRT 10 lists a generated kernel's weights among its inputs. No layer writes those."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfwatch.engine.formats import volume
from perfwatch.engine.kinds import MULTIPLYING, classify, is_generated
from perfwatch.engine.layer import Tensor
from perfwatch.engine.layer_info import Entry
from perfwatch.engine.network import Network, unmarked
from perfwatch.engine.operands import is_matrix, only, product_readings


def with_constants_apart(network: Network) -> Sequence[Entry]:
    entries = network.entries
    lists_no_weights = any(entry.type == "gemm" and len(entry.inputs) == 1 for entry in entries)
    if lists_no_weights or not any(map(_may_mix, entries)):
        return entries
    activations = {tensor.name for entry in entries for tensor in entry.outputs}
    activations.update(tensor.name for entry in entries if not _may_mix(entry) for tensor in entry.inputs)

    def unwritten(entry: Entry) -> list[Tensor]:
        return [
            tensor
            for tensor in (entry.inputs if _may_mix(entry) else ())
            if tensor.name not in activations and unmarked(tensor.name) not in network.inputs
        ]

    # Those releases list each product's alpha and beta too.
    is_early = any(
        tensor.dims == (1,) for entry in entries if entry.type == "gemm" for tensor in unwritten(entry)
    )

    def apart(entry: Entry) -> Entry:
        constants = unwritten(entry)
        if not constants or (kind := classify(entry)) == "attention":
            return entry
        multiplies = kind in MULTIPLYING or "MulSum" in entry.name
        if not (is_early or (multiplies and network.inputs)):
            # Any of them may be an input of the network, or a residual that is filled in place.
            constants = [
                tensor
                for tensor in constants
                if not _is_like_result(tensor, entry)
                and (network.inputs or (multiplies and is_matrix((1, *tensor.dims))))
            ]
        if len(constants) == len(entry.inputs):  # the first layer, with no bindings to name its input
            left = only(reading.left for reading in product_readings(entry)) if multiplies else None
            read = next((tensor for tensor in constants if tensor.dims == left), None)
            constants = [tensor for tensor in constants if read and tensor is not read]
        inputs = tuple(tensor for tensor in entry.inputs if tensor not in constants)
        return replace(entry, inputs=inputs, constants=tuple(constants))

    return [apart(entry) for entry in entries]


def _may_mix(entry: Entry) -> bool:
    return len(entry.inputs) > 1 and is_generated(entry.type) and "Constants" not in entry.exported


def _is_like_result(tensor: Tensor, entry: Entry) -> bool:
    """The bias of a single row has its result's size too."""
    size = volume(tensor.dims)
    return size != max(tensor.dims, default=1) and any(
        size == volume(output.dims) for output in entry.outputs
    )
