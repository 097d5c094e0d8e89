"""trtexec's files, in any subset, to one engine."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.layer_info import parse_layer_info
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import entries_of, unwritten_tensors
from perfwatch.errors import InputError
from perfwatch.readers.results import looks_like_results, read_programs
from perfwatch.readers.sniff import name_unread, read_sources
from perfwatch.readers.trtexec.combine import combine, input_shapes, whole_outputs


def read_export(
    paths: Sequence[Path], onnx: Path | None = None, shapes: Mapping[str, Dims] | None = None
) -> Engine:
    """Read one engine's files, or folders of them; an ONNX file may be among them. Raises InputError."""
    if any(map(looks_like_results, paths)):
        engine, *others = read_programs([*paths, *filter(None, [onnx])]).values()
        if others:
            raise InputError(
                f"{paths[0]}: holds {len(others) + 1} tests. Store them with `perfwatch ingest`."
            )
        return engine
    sources, models, unread = read_sources(paths)
    models += [onnx] if onnx else []
    if len({model.resolve() for model in models}) > 1:
        raise InputError(f"{' and '.join(map(str, models))}: two models. Give one.")
    if not sources and not models:
        raise InputError("there is no file to read. Give trtexec's layer info, profile, times or log.")
    by_input = _by_input(shapes, models[0] if models else None)
    try:
        measurement = combine(sources, by_input, has_model=bool(models))
        engine = derive(_with_model(measurement, models[0], shapes) if models else measurement)
    except ValueError as error:
        files = dict.fromkeys(
            str(source.path) for source in sources if source.form not in ("times", "outputs", "metadata")
        )
        raise InputError(
            f"{' and '.join(files)}: {error}. Export them again, in one run of trtexec."
        ) from error
    named = tuple(name_unread(unread))
    return replace(
        engine,
        hints=named + engine.hints,
        unread=named,
        whole_outputs=next(iter(whole_outputs(sources)), None),
    )


def recount(measured: Measurement, onnx: Path | None, shapes: Mapping[str, Dims] | None) -> Engine:
    """A stored measurement, with the model or the shapes that it was stored without."""
    if shapes and measured.inputs:
        raise InputError(f"the run was measured at {measured.shapes}. Leave --shapes out.")
    if shapes:
        given, index = _by_input(shapes, onnx), measured.optimization_profile
        measured = replace(measured, inputs=input_shapes([], measured.layer_info, index, given, bool(onnx)))
    return derive(_with_model(measured, onnx, shapes) if onnx else measured)


def _by_input(shapes: Mapping[str, Dims] | None, onnx: Path | None) -> Mapping[str, Dims]:
    if not (shapes and onnx):
        return shapes or {}
    from perfwatch.readers.onnx.model import read_input_shapes

    return read_input_shapes(onnx, shapes)


def _with_model(measurement: Measurement, path: Path, shapes: Mapping[str, Dims] | None) -> Measurement:
    from perfwatch.readers.onnx.model import read_model_graph

    inputs, seen = measurement.inputs, {}
    if measurement.layer_info and not inputs:
        entries = entries_of(
            parse_layer_info(measurement.layer_info).entries, measurement.optimization_profile
        )
        seen = unwritten_tensors(entries)
    graph = read_model_graph(path, shapes, inputs, seen)
    if len(inputs) < len(graph.inputs) and not any(-1 in dims for dims in graph.inputs.values()):
        inputs = inputs if measurement.layer_info and inputs else dict(sorted(graph.inputs.items()))
    return replace(measurement, model_graph=graph, inputs=inputs)
