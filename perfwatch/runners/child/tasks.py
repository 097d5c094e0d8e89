"""What a child does with one setup. The parent imports this too, so the heavy imports wait until then."""

import time
from collections.abc import Iterator
from uuid import uuid4

from msgspec.structs import replace

from perfwatch.engine.measurement import Measurement, Process
from perfwatch.program.process import peak_memory_bytes
from perfwatch.runners.backends import open_runner
from perfwatch.runners.build.cache import CachedEngine
from perfwatch.runners.child.side import Side
from perfwatch.runners.command.todays_data import Replaced
from perfwatch.runners.command.usage import Survey
from perfwatch.runners.protocol import Job, RefusedEngineError, Reporter, Shapes
from perfwatch.settings.conflicts import check_conflicts

_SCORES, _NOISY_SCORES = 3, 6


def measure(job: Job, reporter: Reporter) -> Iterator[Side]:
    """One for each of the job's shapes."""
    from perfwatch.runners.build.evaluate import evaluate
    from perfwatch.runners.build.recipe import read_recipe
    from perfwatch.runners.child.bench import open_bench

    recipe = read_recipe(job)
    with open_bench(job, reporter) as bench:
        engine, score = bench.engine(job, recipe), None

        def measured(engine: CachedEngine, shapes: Shapes) -> Measurement:
            return bench.measure(
                job, recipe, engine, shapes, lambda so_far: reporter.keep(Side(job, engine, shapes, so_far))
            )

        for shapes in recipe.shapes.measured:
            try:
                measurement = measured(engine, shapes)
            except RefusedEngineError:
                if bench.has_built or job.prebuilt_engine:
                    raise
                # Two builds of TensorRT can give the same version, and refuse each other's engines.
                reporter.say("the cached engine does not load, so it is discarded")
                bench.cache.discard(engine)
                engine = bench.engine(job, recipe)
                measurement = measured(engine, shapes)
            # With the device still held and its memory free. The command has a time limit of its own.
            if job.model.evaluate and not score:
                with reporter.waiting("scoring the engine"):
                    score = evaluate(job, engine.path, reporter.say)
            yield Side(job, engine, shapes, replace(measurement, score=score))


def measure_again(side: Side, reporter: Reporter) -> Iterator[Side]:
    """With today's times, tools and health. All else that was measured holds for the same engine."""
    from perfwatch.runners.child.bench import open_bench

    with open_bench(side.job, reporter) as bench:
        yield side._replace(measurement=bench.measure_again(side))


def score_again(side: Side, reporter: Reporter) -> Iterator[float]:
    """Twice, and where that shows noise, often enough to tell its size."""
    from perfwatch.runners.build.evaluate import evaluate
    from perfwatch.runners.child.bench import open_bench

    scores = [side.measurement.score and side.measurement.score.value]
    with open_bench(side.job, reporter):
        while len(scores) < (_SCORES if len(set(scores)) == 1 else _NOISY_SCORES):
            with reporter.waiting("scoring the engine again, to tell noise from a loss"):
                score = evaluate(side.job, side.engine.path, reporter.say).value
            if score is None:
                return
            scores.append(score)
            yield score


def first_answer(side: Side, reporter: Reporter) -> Iterator[Process]:
    """For a child that has done nothing else, since building and earlier shapes leave memory behind."""
    from perfwatch.runners.child.bench import open_bench

    with open_bench(side.job, reporter) as bench:
        began = time.monotonic()
        with bench.runner.load(side.job, side.engine.path, side.shapes) as session:
            session.time(0, 1)
            seconds = time.monotonic() - began
            yield Process(peak_memory_bytes=peak_memory_bytes(), first_answer_s=seconds)


def survey(job: Job, reporter: Reporter) -> Iterator[Survey]:
    from perfwatch.runners.child.bench import open_bench
    from perfwatch.runners.command import runner

    check_conflicts(job.model)
    with open_bench(job, reporter):
        reporter.say("starting the program")
        yield runner.survey(job)


def keep_returned(job: Job, reporter: Reporter) -> Iterator[str]:
    """Launch a program, and say where the cache has what its function returned."""
    from perfwatch.runners.child.bench import open_bench
    from perfwatch.runners.command.driven import DrivenProgram
    from perfwatch.runners.output_store import OutputStore, Packed

    with open_bench(job, reporter) as bench, bench.runner.load(job, job.folder, {}) as program:
        if isinstance(program, DrivenProgram):
            OutputStore(job.cache_dir).keep(key := uuid4().hex, Packed.of(program.inferred()))
            yield key


def check_conversion(replaced: Replaced, reporter: Reporter) -> Iterator[bool]:
    from perfwatch.runners.child.conversion import is_conversion

    reporter.say("comparing its weights with the baseline's, which are in other files")
    yield is_conversion(replaced)


def build(job: Job, reporter: Reporter) -> Iterator[CachedEngine]:
    from perfwatch.runners.build.recipe import read_recipe
    from perfwatch.runners.child.bench import open_bench

    recipe = read_recipe(job)
    with open_bench(job, reporter) as bench:
        yield bench.engine(job, recipe)


def compute_capability(job: Job, reporter: Reporter) -> Iterator[str]:
    yield str(open_runner(job, reporter).platform.device.properties.get("Compute Capability"))


def cache_key(job: Job, reporter: Reporter) -> Iterator[str]:
    """Where the job's engine is, or would be, kept."""
    from perfwatch.runners.build.recipe import read_recipe

    yield read_recipe(job).cache_key(open_runner(job, reporter).platform)
