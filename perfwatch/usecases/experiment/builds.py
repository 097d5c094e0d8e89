"""`--builds N`: build a model afresh several times, and keep the quickest build's timing cache."""

import secrets
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.errors import InputError, UnavailableError
from perfwatch.gate.experiment.builds import compare_builds
from perfwatch.gate.experiment.findings import Builds
from perfwatch.runners.protocol import Job, Say
from perfwatch.usecases.experiment.trials import Trial, Trials, overall_ratio, with_settings
from perfwatch.usecases.experiment.values import setting_for
from perfwatch.usecases.experiment.variant_jobs import varied


class Rebuilt(NamedTuple):
    by_shape: list[Builds]
    pinned: Trial | None  # the quickest, as the variant that names the saved timing cache
    notes: list[str]


def check_can_rebuild(job: Job, timing_cache: Path | None) -> None:
    if job.prebuilt_engine:
        raise InputError("--builds needs an ONNX file to build from, and this model is a built engine.")
    if timing_cache and "timing_cache" not in job.backend.honours:
        raise InputError(f"{job.backend.title} has no timing cache. Leave out --save-timing-cache.")


def build_afresh(trials: Trials, count: int, timing_cache: Path | None, say: Say) -> Rebuilt:
    cache, unpinned = trials.measurer.cache, varied(trials.job, {"timing_cache": None})
    names = [secrets.token_hex(8) for _ in range(count)]
    attempts = (
        trials.attempt(f"build {number} of {count}", replace(unpinned, fresh_build=name), {})
        for number, name in enumerate(names, 1)
    )
    built = dict(enumerate(filter(None, attempts), 1))
    notes = [f"The budget allowed {len(built)} of {count} builds."] if len(built) < count else []
    measured = {number: trial for number, trial in built.items() if trial.engines}
    right = [at for at, trial in measured.items() if all(v.accuracy != "fail" for v in trial.variants)]
    quickest = min(right, key=lambda number: overall_ratio(built[number]), default=None)
    pinned = None
    if timing_cache:
        try:
            pinned = _pin(trials, built.get(quickest or 0), timing_cache, say)
        except (UnavailableError, OSError) as error:
            notes.append(f"No timing cache was saved: {error}")
    for trial in measured.values():  # nothing will ask for them again
        if engine := cache.find(_key(trial)):
            cache.discard(engine)
    by_shape = [
        replace(
            compare_builds(
                [trial.variants[at] for trial in built.values()],
                {number: trial.engines[at] for number, trial in measured.items()},
                quickest,
            ),
            timing_cache=pinned.variants[at].settings["timing_cache"] if pinned else None,
        )
        for at in range(len(trials.as_it_stands.engines))
    ]
    return Rebuilt(by_shape, pinned, notes)


def _key(trial: Trial) -> str:
    return trial.engines[0].measurement.build.cache_key or ""


def _pin(trials: Trials, quickest: Trial | None, file: Path, say: Say) -> Trial:
    """Its engine is kept as that of the pinned model, so that adopting it builds nothing."""
    if quickest is None:
        raise UnavailableError("no build was measured and gave the right outputs.")
    job, cache = trials.job, trials.measurer.cache
    engine, timings = cache.find(_key(quickest)), cache.timing_cache(_key(quickest))
    if not (engine and timings.is_file()):
        raise UnavailableError("the build wrote none. Remove --noBuilderCache, if `trtexec_args` has it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(timings, file)
    settings = {"timing_cache": setting_for(file, job.folder)}
    pinned = varied(job, settings)
    cache.rekey(engine, trials.measurer.cache_key(pinned, say))
    return with_settings(quickest, settings, pinned)
