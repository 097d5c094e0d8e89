"""What runs in child processes. The parent imports this too, so the heavy imports wait until then."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.measurement import Health, Measurement, Timing
from perfwatch.errors import UnavailableError, explained
from perfwatch.readers.shapes import parse_shapes
from perfwatch.runners.protocol import Job, RefusedEngineError, Reporter, Shapes


class Measured(NamedTuple):
    measurement: Measurement
    shapes: Shapes  # as they must be given to load the engine again


class Built(NamedTuple):
    """An engine in the cache, and the job that runs it."""

    job: Job
    measured: Measured


class EnginesToTime(NamedTuple):
    job: Job
    head: Measured
    base: Measurement
    base_key: str
    threshold: float | None = None  # the turns stop once the ratio is clearly on one side of it
    profiles: bool = False  # both are profiled in turns too


class Timed(NamedTuple):
    head_ms: tuple[float, ...]
    base_ms: tuple[float, ...]
    health: Health
    timing: Timing | None = None  # of the head, where its turns can serve as that
    layers_ms: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # base's, then head's


def measure(job: Job, reporter: Reporter) -> Iterator[Measured]:
    """One measurement for each of the job's shapes."""
    from perfwatch.runners.build.evaluate import evaluate
    from perfwatch.runners.build.recipe import read_recipe
    from perfwatch.runners.child.bench import open_bench

    recipe = read_recipe(job)
    with open_bench(job, reporter) as bench:
        engine, score = bench.engine(job, recipe), None
        for shapes in recipe.shapes.measured:

            def keep(timed: Measurement, shapes: Shapes = shapes) -> None:
                reporter.keep(Measured(timed, shapes))

            try:
                measurement = bench.measure(job, recipe, engine, shapes, keep)
            except RefusedEngineError:
                if bench.has_built or job.prebuilt_engine:
                    raise
                # Two builds of TensorRT can give the same version, and refuse each other's engines.
                reporter.say("the cached engine does not load, so it is discarded")
                bench.cache.discard(engine)
                engine = bench.engine(job, recipe)
                measurement = bench.measure(job, recipe, engine, shapes, keep)
            # With the device still held and its memory free. The command has a time limit of its own.
            if job.model.evaluate and not score:
                with reporter.waiting("scoring the engine"):
                    score = evaluate(job, engine.path, reporter.say)
            yield Measured(replace(measurement, score=score), shapes)


def compute_capability(job: Job, reporter: Reporter) -> Iterator[str]:
    from perfwatch.runners.backends import open_runner

    yield str(open_runner(job, reporter).platform.device.properties.get("Compute Capability"))


def rebuild(request: tuple[Job, Measurement], reporter: Reporter) -> Iterator[str]:
    """Build an earlier run's engine again, and give its key in the cache."""
    from perfwatch.runners.build.recipe import read_recipe
    from perfwatch.runners.child.bench import model_graph, open_bench

    job, earlier = request
    recipe = read_recipe(job)
    # A file from outside git could be today's model, and pairing that with itself would clear anything.
    # Weights may differ, since `prepare` often draws them at random.
    if recipe.model_hash != earlier.build.model_hash:
        graph = None if job.prebuilt_engine else model_graph(job, earlier.inputs, reporter)
        if not (graph and earlier.model_graph) or graph.unlabelled() != earlier.model_graph.unlabelled():
            raise UnavailableError("its commit now gives another model than the one that was measured")
    if recipe.options_hash != earlier.build.options_hash:
        raise UnavailableError("its commit's settings give other build options than those measured")
    with open_bench(job, reporter) as bench:
        yield bench.engine(job, recipe).key


def cache_key(job: Job, reporter: Reporter) -> Iterator[str]:
    """Where the job's engine is, or would be, kept."""
    from perfwatch.runners.backends import open_runner
    from perfwatch.runners.build.recipe import read_recipe

    yield read_recipe(job).cache_key(open_runner(job, reporter).platform)


def time_pair(engines: EnginesToTime, reporter: Reporter) -> Iterator[Timed]:
    job, head, base, base_key, threshold, profiles = engines
    base_job, base_shapes = _as_measured(job, base, head)
    base = replace(base, build=replace(base.build, cache_key=base_key))
    yield _in_turns(
        Built(base_job, Measured(base, base_shapes)), Built(job, head), threshold, profiles, reporter
    )


def time_variant(request: tuple[Built, Built, bool], reporter: Reporter) -> Iterator[Timed]:
    """A model as it stands and a variant of it, each run by its own job. The flag asks for profiles too."""
    base, variant, profiles = request
    if base.job.model.threads != variant.job.model.threads:
        base, variant = (one._replace(job=replace(one.job, wall_clock=True)) for one in (base, variant))
    yield _in_turns(base, variant, None, profiles, reporter)


def _in_turns(base: Built, head: Built, threshold: float | None, profiles: bool, reporter: Reporter) -> Timed:
    from perfwatch.runners.backends import open_runner
    from perfwatch.runners.child.bench import open_bench
    from perfwatch.runners.child.timing import profile_in_turns, time_in_turns

    job, machine, layers_ms = head.job, head.job.machine, None
    tools = {(one.job.model.backend, str(one.job.machine.trtexec)) for one in (base, head)}
    # Before the device is held, since a runner's first look at it waits its turn.
    other = open_runner(base.job, reporter) if len(tools) > 1 else None
    with open_bench(job, reporter) as bench:
        measured = base.measured.measurement, head.measured.measurement
        old, new = (_cached(job, one.build.cache_key) for one in measured)
        reporter.say("timing the two engines alternately")
        runner, base_runner = bench.runner, other or bench.runner
        pace = min(runner.pace, base_runner.pace, key=lambda pace: pace.max_turns)
        # A session takes the length of one profile from its job.
        brief = replace(machine, duration_s=machine.duration_s / pace.profile_turns)
        with (
            base_runner.load(replace(base.job, machine=brief), old, base.measured.shapes) as before,
            runner.load(replace(job, machine=brief), new, head.measured.shapes) as after,
        ):
            (base_ms, head_ms, timing), health = bench.monitor.undisturbed(
                lambda: time_in_turns(before, after, pace, machine, threshold)
            )
            if profiles and (theirs := measured[0].profile) and (own := measured[1].profile):
                reporter.say("profiling the two engines alternately")
                try:
                    layers_ms = profile_in_turns((before, after), (theirs, own), pace, machine)
                except Exception as error:  # whatever it is, it must not cost the pair
                    reporter.say(f"not profiled alternately: {explained(error).for_log}")
    return Timed(head_ms, base_ms, health, timing, layers_ms)


def time_again(request: tuple[Job, Measured], reporter: Reporter) -> Iterator[Timed]:
    """Twice, so that with the first measurement there is a majority."""
    from perfwatch.runners.child.bench import open_bench

    job, head = request
    with open_bench(job, reporter) as bench:
        engine = _cached(job, head.measurement.build.cache_key)
        for _ in range(2):
            reporter.say("timing this engine again")
            with bench.runner.load(job, engine, head.shapes) as session:
                timing, health = bench.time(job, session)
            interval_ms = replace(head.measurement, timing=timing).interval_ms
            yield Timed((interval_ms or timing.median_ms,), (), health)


def _cached(job: Job, key: str | None) -> Path:
    from perfwatch.runners.build.cache import EngineCache

    engine = EngineCache(job.cache_dir).find(key or "")
    if engine is None:
        raise UnavailableError("the engine is no longer in the cache")
    return engine.path


def _as_measured(job: Job, base: Measurement, head: Measured) -> tuple[Job, Shapes]:
    """Run the baseline as it was run: a CUDA graph that is lost since is part of the slowdown."""
    same_arguments = base.build.options.get("trtexec_args", "") == shlex.join(job.model.trtexec_args)
    if not same_arguments and job.model.backend == "trtexec":
        # A stored run may come from a remote, and trtexec's arguments can load code and write files.
        raise UnavailableError("it was run with other `trtexec_args`")
    model = replace(
        job.model,
        cuda_graph=base.mode.get("cuda_graph") != "off",
        data_transfers=base.mode.get("data_transfers") == "on",
        threads=int(base.mode.get("threads", job.model.threads)),
    )
    job = replace(job, optimization_profile=base.optimization_profile)
    ranged = base.build.options.get("opt_shapes")
    shapes = {name: dims for name, dims in base.inputs.items() if not ranged or name in parse_shapes(ranged)}
    if base.inputs == head.measurement.inputs:
        return replace(job, model=model), shapes | dict(head.shapes)
    return replace(job, model=replace(model, onnx=None, input_data={})), shapes  # its inputs were renamed
