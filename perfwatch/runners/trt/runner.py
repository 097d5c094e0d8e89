"""The `tensorrt` backend."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from perfwatch.runners.machine.platforms import gpu_platform
from perfwatch.runners.protocol import Job, Reporter, ShapeRange, Shapes
from perfwatch.runners.trt.build import build_engine
from perfwatch.runners.trt.cuda import Stream, describe_device, use_device
from perfwatch.runners.trt.library import library
from perfwatch.runners.trt.session import TensorRTSession


class TensorRTRunner:
    def __init__(self, job: Job, reporter: Reporter) -> None:
        describe_device(job.machine.device)  # a missing GPU is told of before a missing library
        self._lib, self._reporter = library(), reporter
        platform = gpu_platform(job, "tensorrt", {"TensorRT": self._lib.trt.__version__})
        self.platform = platform._replace(tools=platform.tools | {"TensorRT": self._lib.version})

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        use_device(job.machine.device)
        build_engine(self._lib, job, ranges, engine, timing_cache, self._reporter)

    @contextmanager
    def load(self, job: Job, engine: Path, shapes: Shapes) -> Iterator[TensorRTSession]:
        use_device(job.machine.device)
        with ExitStack() as held:
            streams = [held.enter_context(closing(Stream())) for _ in range(job.model.inference_streams)]
            yield held.enter_context(closing(TensorRTSession(self._lib, job, engine, streams, shapes)))
