"""A failure that the layers explain: say how to measure a remedy."""

import shlex

from msgspec.structs import replace

from perfwatch.backends import DEFAULT_BACKEND, backend_named
from perfwatch.engine.derive import Engine
from perfwatch.gate.verdict import Result
from perfwatch.settings.project import Settings


def with_try_command(result: Result, head: Engine | None, settings: Settings) -> Result:
    if result.verdict != "fail" or head is None:
        return result
    from perfwatch.gate.experiment.remedies import arguments_for

    if (arguments := arguments_for(result, head)) is None:
        return result
    name, backend = settings.table_of(result.model or ""), head.measurement.backend
    model, graph = settings.models.get(name), head.measurement.model_graph
    is_built_here = model and model.onnx and not (model.engine and backend_named(backend).runs_plans)
    words = ["perfwatch", "try", *["MODEL.onnx"] * (not is_built_here), *["--model", name] * bool(name)]
    if name and backend != (model.backend if model else DEFAULT_BACKEND.name):
        words += ["--backend", backend]
    if graph and graph.label and not (model and (model.shapes or model.opt_shapes)):
        words += ["--shapes", graph.label.replace(", ", ",")]
    return replace(result, try_command=shlex.join(words + arguments))
