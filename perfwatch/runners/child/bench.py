"""A backend on its device, with the cache and the health checks: what each child process works with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Build, Health, Measurement, Timing
from perfwatch.engine.model_graph import ModelGraph
from perfwatch.errors import InputError, UnavailableError
from perfwatch.readers.devices import device_name
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.onnx.model import read_model_graph
from perfwatch.runners.backends import open_runner
from perfwatch.runners.build.cache import CachedEngine, EngineCache, kept_model, kept_plugins
from perfwatch.runners.build.plugins import keep_plugins
from perfwatch.runners.build.recipe import Recipe, pinned_timings
from perfwatch.runners.build.shapes import format_shapes
from perfwatch.runners.build.source import read_blocks
from perfwatch.runners.child.outputs import cause_of, take_outputs
from perfwatch.runners.child.side import Side
from perfwatch.runners.child.timing import time_in_rounds
from perfwatch.runners.machine.health import Monitor
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu, with_driver
from perfwatch.runners.protocol import Job, ProgramSession, Reporter, Runner, Session, Shapes, tools_of
from perfwatch.runs.run import digest


class Bench:
    def __init__(self, job: Job, runner: Runner, gpu: Gpu | None, reporter: Reporter) -> None:
        self.runner = runner
        self.cache = EngineCache(job.cache_dir)
        self.monitor = Monitor(gpu, reporter, job.backend.is_in_process, job.machine.tolerate)
        self.has_built = False
        self._reporter = reporter
        self._device = device = runner.platform.device
        if gpu and gpu.is_partitioned:  # older drivers give an instance its whole GPU's name
            name = device_name(device.name or "", mig_profile=f"{device.properties.get('SMs')} SMs")
            self._device = replace(device, name=name)
        self._tools = with_driver(runner.platform.tools, gpu)

    def engine(self, job: Job, recipe: Recipe) -> CachedEngine:
        """From the cache, else built."""
        key, timing_key = recipe.cache_key(self.runner.platform), digest(self.runner.platform.signature)
        if job.model.is_program:  # it is its own files, and nothing is built or kept
            return CachedEngine(key, job.folder, recipe.graph_hash, 0, 0, None)
        if job.fresh_build:
            key = timing_key = digest((key, job.fresh_build))
        if cached := self.cache.find(key):
            self._reporter.say("unchanged, so using the cached engine")
            return cached

        def build(engine: Path, timing_cache: Path) -> None:
            if prebuilt := job.prebuilt_engine:
                with engine.open("wb") as file:
                    file.writelines(read_blocks(prebuilt, job.plan_span))
            else:
                self._reporter.say(f"building with {job.model.backend} on {self.runner.platform.device.name}")
                self.runner.build(job, recipe.shapes.ranges, engine, timing_cache)
            _keep_beside(job, recipe, engine)

        self.has_built = True
        return self.cache.add(key, timing_key, build, pinned_timings(job))

    def time(self, job: Job, session: Session) -> tuple[Timing, Health]:
        return self.monitor.undisturbed(lambda: time_in_rounds(session, job.machine, job.min_inferences))

    def measure(
        self,
        job: Job,
        recipe: Recipe,
        engine: CachedEngine,
        shapes: Shapes,
        keep: Callable[[Measurement], None],
    ) -> Measurement:
        """No step's failure costs an earlier one its result. `keep` gets that, in case the step crashes."""
        self._reporter.say(f"timing {format_shapes(shapes) or 'inferences'}")
        with self.runner.load(job, engine.path, shapes) as session:
            timed = self._timed(job, recipe, engine, session)
            keep(replace(timed, profile_failure="the profiling pass crashed or hung"))
            profiled = self._profiled(job, session, timed)
            outputs = take_outputs(
                job,
                session,
                profiled,
                shapes,
                self._reporter,
                lambda taken: keep(replace(profiled, outputs=taken)),
            )
        return replace(profiled, outputs=outputs)

    def measure_again(self, side: Side) -> Measurement:
        job, earlier = side.job, side.measurement
        self._reporter.say("timing this engine again")
        with self.runner.load(job, side.engine.path, side.shapes) as session:
            timing, health = self.time(job, session)
            tools, mode = earlier.tools | self._tools | tools_of(session), earlier.mode | session.mode
        return replace(earlier, timing=timing, health=health, tools=tools, mode=mode, paired_profiles=None)

    def _profiled(self, job: Job, session: Session, timed: Measurement) -> Measurement:
        self._reporter.say("profiling layers")
        try:
            seen = session.inspect()
            profiled = replace(
                timed,
                layer_info=seen.layer_info,
                profile=seen.profile,
                model_graph=model_graph(job, timed.inputs, self._reporter),
                build=replace(timed.build, device_memory_bytes=seen.device_memory_bytes),
            )
        except Exception as error:
            return replace(timed, profile_failure=cause_of(error, self._reporter))
        try:
            derive(profiled)  # the rows must fit the layers
        except Exception as error:
            return replace(timed, profile_failure=cause_of(UnavailableError(str(error)), self._reporter))
        return profiled

    def _timed(self, job: Job, recipe: Recipe, engine: CachedEngine, session: Session) -> Measurement:
        timing, health = self.time(job, session)
        is_built = not (job.prebuilt_engine or job.model.is_program)
        return Measurement(
            backend=job.model.backend,
            timing=timing,
            optimization_profile=session.optimization_profile,
            inputs=session.inputs,
            device=self._device,
            build=Build(
                model_hash=recipe.model_hash,
                graph_hash=recipe.graph_hash,
                was_left_in_place=job.was_left_in_place,
                untracked_files=dict(job.untracked_files),
                options_hash=recipe.options_hash,
                engine_hash=engine.hash,
                cache_key=engine.key,
                options=recipe.options,
                engine_bytes=None if job.model.is_program else engine.size_bytes,
                build_s=engine.build_s if is_built else None,
                had_timing_cache=engine.had_timing_cache if is_built else None,
            ),
            health=health,
            tools=self._tools | recipe.own_parts | tools_of(session),
            process=session.process() if isinstance(session, ProgramSession) else None,
            mode=session.mode | ({"input_data": recipe.data_hash} if recipe.data_hash else {}),
        )


def _keep_beside(job: Job, recipe: Recipe, engine: Path) -> None:
    """What it takes to run the engine as a baseline, once the checkout has moved on."""
    keep_plugins(job, recipe.plugins, kept_plugins(engine))
    if job.model.onnx:
        with suppress(InputError):  # beside a built engine, a model need not be readable
            outline = load_without_weights(job.path(job.model.onnx)).SerializeToString()
            kept_model(engine).parent.mkdir(exist_ok=True)
            kept_model(engine).write_bytes(outline)


@contextmanager
def open_bench(job: Job, reporter: Reporter) -> Iterator[Bench]:
    """Waits until no other job is on the device."""
    runner = open_runner(job, reporter)
    gpu = Gpu.find(runner.platform)
    with device_turn(job, runner.platform, gpu, reporter):
        yield Bench(job, runner, gpu, reporter)


def model_graph(job: Job, inputs: Shapes, reporter: Reporter) -> ModelGraph | None:
    if not job.model.onnx:
        return None
    try:
        return read_model_graph(job.path(job.model.onnx), measured=inputs)
    except Exception as error:  # whatever it is, it must not cost the measurement
        reporter.say(f"counting costs from the engine alone, since the model's could not be read:\n{error}")
        return None
