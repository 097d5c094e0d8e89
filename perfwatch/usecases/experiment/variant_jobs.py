"""From the settings that differ to the job that builds and runs a variant."""

from msgspec.structs import replace

from perfwatch.errors import InputError
from perfwatch.gate.experiment.findings import Varied
from perfwatch.runners.build.recipe import read_recipe
from perfwatch.runners.build.unwrap import split
from perfwatch.runners.protocol import Job, Say
from perfwatch.runners.trtexec.program import find_trtexec
from perfwatch.usecases.experiment.values import TRTEXEC
from perfwatch.usecases.measure.measurer import Measurer

_WITHOUT_BUILDING = {
    *("engine", "backend", "input_data", "shapes", "plugins", "dla_core", TRTEXEC, "trtexec_args"),
    *("cuda_graph", "data_transfers", "inference_streams"),
}


def varied(job: Job, settings: Varied) -> Job:
    own = {key: value for key, value in settings.items() if key != TRTEXEC}
    if job.model.reference is True and "onnx" in own:  # or the other file would vouch for itself
        own["reference"] = job.model.onnx or False
    machine = replace(job.machine, trtexec=settings.get(TRTEXEC, job.machine.trtexec))
    return replace(job, model=replace(job.model, **own), machine=machine)


def is_as_it_stands(job: Job, settings: Varied) -> bool:
    [(key, value)], other = settings.items(), varied(job, settings)
    if key == "precision":
        return other.model.reduced_precisions == job.model.reduced_precisions
    if key in ("onnx", "engine", "timing_cache") and (own := getattr(job.model, key)):
        return job.path(value).resolve() == job.path(own).resolve()
    return other == job


def job_of_variant(measurer: Measurer, whole: Job, name: str, settings: Varied, say: Say) -> Job:
    """Raises for all that is known to be wrong without a device. `whole` is not yet split into engines."""
    same_part = [part for part in split(varied(whole, settings)) if part.name == name]
    if not same_part:
        raise InputError("it holds other engines than the model does. Measure it with `perfwatch run`.")
    job = measurer.ready(same_part[0], say)
    for key in settings:
        if why := why_ignored(job, key):
            raise InputError(why)
    if TRTEXEC in settings:
        find_trtexec(job.machine, job.folder)
    read_recipe(job)
    return job


def why_ignored(job: Job, key: str) -> str | None:
    backend = job.backend
    if key == TRTEXEC and key not in backend.honours and backend.runs_plans:
        return f"the {backend.name} backend does not use trtexec. Add --backend trtexec."
    if key != "backend" and key not in backend.honours:
        instead = f" Its own is `{backend.instead_of[key]}`." if key in backend.instead_of else ""
        return f"the {backend.name} backend ignores `{key}`.{instead}"
    if job.prebuilt_engine and key not in _WITHOUT_BUILDING:
        return f"the model is a built engine, which `{key}` cannot change. Try its ONNX file instead."
    return None
