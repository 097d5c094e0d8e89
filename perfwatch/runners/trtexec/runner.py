"""The `trtexec` backend. Each round is a process of its own, so nothing stays loaded in between."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import unmarked
from perfwatch.engine.tensors.inferred import Array, Tensors
from perfwatch.errors import UnavailableError
from perfwatch.readers.parts import Parts
from perfwatch.readers.trtexec import layer_info_text
from perfwatch.readers.trtexec.log import FailedRunError, parse_log
from perfwatch.readers.trtexec.outputs import parse_outputs, with_bytes_as_numbers
from perfwatch.readers.trtexec.timings import parse_inferences, parse_profile
from perfwatch.runners.build.autocast import with_precision_in_file
from perfwatch.runners.build.cache import EngineCache
from perfwatch.runners.build.options import refused_timings
from perfwatch.runners.input_data import Samples, given_names
from perfwatch.runners.machine.lock import probe_turn
from perfwatch.runners.protocol import (
    Inspection,
    Job,
    Pace,
    Platform,
    Reporter,
    Round,
    ShapeRange,
    Shapes,
)
from perfwatch.runners.trtexec import flags
from perfwatch.runners.trtexec.input_files import needs_bindings, read_bindings, writable_inputs, write_inputs
from perfwatch.runners.trtexec.program import RefusedTimingCacheError, Trtexec
from perfwatch.settings.conflicts import has_precision_flags

_WARM_UP = re.compile(r"Warmup completed (\d+) queries")
_UNUSED_TIMINGS = "The timing cache will not be used"  # only a warning, and the build goes on
_NOT_FOR_OUTPUTS = ("noDataTransfers", "exportOutput", "warmUp", "duration", "iterations")
_MOUNT_ADVICE = "In a container, mount the checkout and perfwatch's cache at their own paths."


def probe(program: Trtexec, job: Job, reporter: Reporter) -> Platform:
    with probe_turn(job, reporter):
        return program.platform(flags.with_extras(job, []))


class TrtexecRunner:
    def __init__(self, job: Job, reporter: Reporter) -> None:
        flags.reject(job.model.trtexec_args, flags.FILE_FLAGS, "Remove it from `trtexec_args`.")
        flags.reject(job.model.trtexec_args, flags.SHAPE_FLAGS, "Use the `shapes` settings instead.")
        self._program, self._reporter = Trtexec(job.machine, job.folder), reporter
        self.platform = probe(self._program, job, reporter)

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        program = self._program
        converted = with_precision_in_file(job, program.version, self._reporter)
        with nullcontext(job) if has_precision_flags(program.release) else converted as typed:
            arguments = flags.with_extras(
                job, flags.build_flags(program, typed, ranges, engine, timing_cache)
            )
            try:
                if _UNUSED_TIMINGS in program.run(arguments, "building") and job.model.timing_cache:
                    raise refused_timings(job.model, program.version)
            except RefusedTimingCacheError as error:
                if job.model.timing_cache:
                    raise refused_timings(job.model, program.version) from error
                if not timing_cache.exists():
                    raise
                timing_cache.unlink()
                program.run(arguments, "building")
        if not engine.is_file():
            raise UnavailableError(f"trtexec passed, but {engine} is not there. {_MOUNT_ADVICE}")

    @contextmanager
    def load(self, job: Job, engine: Path, shapes: Shapes) -> Iterator["TrtexecSession"]:
        with EngineCache(job.cache_dir).scratch() as scratch:
            yield TrtexecSession(self._program, job, engine, shapes, scratch)


class TrtexecSession:
    pace = Pace(rounds=1, turn_s=None, turns=1, min_launches=2, max_launches=8, profiled_launches=1)

    def __init__(self, program: Trtexec, job: Job, engine: Path, shapes: Shapes, scratch: Path) -> None:
        self._program, self._job, self._engine, self._scratch = program, job, engine, scratch
        self._warm_up_ms, self._setup_ms = 0.0, 0.0
        self._input_flags: list[str] = []
        self.mode: dict[str, str] = {}
        self.inputs: dict[str, Dims] = {}
        self.optimization_profile = 0
        bindings = read_bindings(program, job, engine, shapes, scratch) if needs_bindings(job) else {}
        if job.leading_dims and bindings and not shapes:
            name, (dims, _) = next(iter(bindings.items()))
            shapes = {name: job.leading_dims + dims[len(job.leading_dims) :]}
            bindings = read_bindings(program, job, engine, shapes, scratch)
        self._shapes = shapes
        self.fed = writable_inputs(job, program.release, bindings)
        # Only a prebuilt engine can come without shapes, and trtexec then takes each open dimension as 1.
        bound = {
            name: bindings[name][0] if name in bindings else tuple(map(abs, declared.dims or ()))
            for name, declared in self.fed.items()
        }
        given = given_names(job, list(self.fed)) if self.fed else set()
        first = Samples(job, self.fed, bound | dict(shapes)).timed()
        # For timing, trtexec's own noise serves wherever it is valid.
        self._load({name: array for name, array in first.items() if name in given or array.dtype.kind != "f"})

    def _load(self, feed: Tensors) -> None:
        files = write_inputs(feed, self.fed, self._shapes, self._scratch)
        self._input_flags = flags.shape_flag("shapes", self._shapes) + flags.named_values("loadInputs", files)

    def warm_up(self, seconds: float) -> None:
        self._warm_up_ms = seconds * 1000

    def time(self, seconds: float, min_count: int) -> Round:
        output, parts, [times] = self._run("timing", seconds, min_count, "exportTimes")
        with _readable():
            inferences = parse_inferences(times)
            if not inferences or parts.timing is None:
                raise UnavailableError("trtexec timed no inference. Check `trtexec_args`.")
        throughput = parts.timing.throughput_qps
        # trtexec's clock starts before its first inference and the graph's capture, which can use it all up.
        if (count := _WARM_UP.search(output)) and throughput and not self._setup_ms:
            warmed_ms = 1000 * int(count[1]) / throughput
            setup_ms = (inferences[0].start_compute_ms or 0) - warmed_ms
            if warmed_ms < self._warm_up_ms / 2 and setup_ms > 0:
                self._setup_ms = setup_ms
                return self.time(seconds, min_count)
        copies = self.mode.get("data_transfers") == "on"
        return Round(
            [inference.compute_ms for inference in inferences],
            len(inferences) / throughput if throughput else seconds,
            [inference.latency_ms for inference in inferences if copies and inference.latency_ms is not None],
            parts.timing.enqueue_bound_ms,
        )

    def inspect(self) -> Inspection:
        seconds = self._job.machine.duration_s / 4
        _, parts, [layers, profile] = self._run("profiling", seconds, 10, "exportLayerInfo", "exportProfile")
        with _readable():
            return Inspection(
                layer_info=layer_info_text.from_json(layers.strip()),
                profile=parse_profile(profile.strip()).profile,
                device_memory_bytes=parts.sizes.get("device_memory_bytes"),
            )

    def infer(self, feed: Tensors) -> Mapping[str, Array | None]:
        """A launch of its own, with copies."""
        model, timed = self._job.model, (self._job, self._warm_up_ms, self._setup_ms, self.mode)
        kept = [
            argument for argument in model.trtexec_args if flags.flag_name(argument) not in _NOT_FOR_OUTPUTS
        ]
        once = replace(model, data_transfers=True, cuda_graph=False, inference_streams=1, trtexec_args=kept)
        self._job, self._warm_up_ms, self._setup_ms = replace(self._job, model=once), 0, 0
        self._load(feed)
        try:
            _, _, [text] = self._run("taking the outputs", 0, 1, "exportOutput")
        finally:
            self._job, self._warm_up_ms, self._setup_ms, self.mode = timed
        with _readable():
            return parse_outputs(text)

    def _run(
        self, purpose: str, seconds: float, min_count: int, *exports: str
    ) -> tuple[str, Parts, list[str]]:
        files = [self._scratch / f"{export}.json" for export in exports]
        ours = flags.timing_flags(self._program, self._job, self._engine)
        warm_up_ms = round(self._warm_up_ms + self._setup_ms)
        ours += [f"--warmUp={warm_up_ms}", f"--duration={seconds:.3f}", f"--iterations={min_count}"]
        ours += [f"--{export}={file}" for export, file in zip(exports, files, strict=True)]
        output = self._program.run(flags.with_extras(self._job, ours + self._input_flags), purpose)
        texts = []
        for file in files:
            if not file.is_file():
                raise UnavailableError(f"trtexec passed, but {file} is not there. {_MOUNT_ADVICE}")
            content = (
                with_bytes_as_numbers(file.read_bytes())
                if exports == ("exportOutput",)
                else file.read_bytes()
            )
            texts.append(content.decode(errors="replace"))
            file.unlink()  # the next round must not find it
        with _readable():
            parts = parse_log(output)[-1]
        self.mode, self.optimization_profile = parts.mode, parts.optimization_profile or 0
        self.inputs = {unmarked(name): dims for name, dims in parts.inputs.items()}
        return output, parts, texts


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except FailedRunError as error:
        raise UnavailableError(
            f"{error.message}. Check the model and its settings.", error.outside
        ) from error
    except ValueError as error:
        raise UnavailableError(
            "trtexec's results cannot be read. Check `trtexec_args`.", str(error)
        ) from error
