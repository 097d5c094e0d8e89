"""The real check: `pytest -m gpu`, on a machine with an NVIDIA GPU.

The tests of CUDA and NVML need only the GPU. Each runs in a child, so that pytest holds no CUDA context.
"""

import os
import re
import time
from contextlib import closing
from importlib.util import find_spec
from statistics import median

import pytest

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Device
from perfwatch.errors import UnavailableError
from perfwatch.runners.build.unwrap import split, unwrap
from perfwatch.runners.child import tasks
from perfwatch.runners.child.isolation import Child, run_isolated
from perfwatch.runners.child.pairing import PairOrder, time_pair
from perfwatch.runners.machine.health import Monitor
from perfwatch.runners.machine.nvml import Gpu
from perfwatch.runners.protocol import Platform
from perfwatch.runners.trt.cuda import Stream, describe_device, use_device
from perfwatch.runners.trtexec.program import Trtexec, find_trtexec
from perfwatch.settings.machine import MachineSettings
from tests.runners import models, wrapped
from tests.runners.fixtures import worker
from tests.runners.models import Steps, job_for, node
from tests.support import require

pytestmark = pytest.mark.gpu
MACHINE = {"warmup_s": 0.5, "duration_s": 2, "trtexec": os.environ.get("PERFWATCH_TESTS_TRTEXEC")}


def in_child(function, *arguments):
    with worker() as pool:
        return pool.submit(function, *arguments).result()


def filling(stream):
    """Work for the GPU that needs no kernel of ours."""
    from cuda.bindings import runtime

    size = 2**30  # long beside a launch's few microseconds, on the fastest memory too
    address = stream.allocate(size)
    return lambda: not runtime.cudaMemsetAsync(address, 0, size, stream.handle)[0]


def times_by_events_and_by_the_wall():
    use_device(0)
    with closing(Stream()) as stream:
        fill = filling(stream)
        stream.time(fill, 0.5, 10)
        times = []
        for launch in (fill, stream.capture(fill)):  # a graph may fill by another route, at another speed
            by_events = median(stream.time(launch, 0.5, 100).samples_ms)
            began = time.perf_counter()
            for _ in range(500):
                launch()
            stream.synchronize()
            times.append((by_events, (time.perf_counter() - began) * 1000 / 500))
        return times


def test_events_agree_with_the_wall_clock():
    for by_events, by_the_wall in in_child(times_by_events_and_by_the_wall):
        assert by_events == pytest.approx(by_the_wall, rel=0.1)  # the wall also holds the gaps between


def capture_and_carry_on():
    from cuda.bindings import runtime

    use_device(0)
    with closing(Stream()) as stream:
        fill = filling(stream)
        graph = stream.capture(lambda: not runtime.cudaStreamSynchronize(stream.handle)[0])
        return graph is None, len(stream.time(fill, 0, 5).samples_ms)


def test_the_stream_outlives_a_failed_capture():
    assert in_child(capture_and_carry_on) == (True, 5)


def keep_busy(seconds, reporter):
    use_device(0)
    with closing(Stream()) as stream:
        yield "started"
        stream.time(filling(stream), seconds, 1)


def health_while_timing():
    found = describe_device(0)
    gpu = Gpu.find(Platform(Device(), {}, (), uuid=found.uuid, pci_bus_id=found.pci_bus_id))
    if gpu is None:
        return None
    monitor = Monitor(gpu, Steps())
    return gpu.driver(), monitor.undisturbed(lambda: list(keep_busy(1, None)))[1]


def test_nvml_finds_cudas_gpu_and_sees_a_neighbour():
    alone = in_child(health_while_timing)
    require(alone, "needs NVML")
    driver, health = alone
    assert re.fullmatch(r"\d+(\.\d+)+", driver)
    assert (health.disturbances, health.readings["sm_clock_mhz"] > 0) == ((), True)
    with closing(run_isolated(keep_busy, 300, 400, str)) as neighbour:
        next(neighbour)
        assert "process" in " ".join(in_child(health_while_timing)[1].disturbances)


@pytest.fixture(params=["tensorrt", "trtexec"])
def backend(request, tmp_path):
    needs(request.param, tmp_path)
    return request.param


def needs(backend, folder):
    if backend == "tensorrt":
        return require(find_spec("tensorrt"), "needs TensorRT")
    try:
        return find_trtexec(MachineSettings(trtexec=MACHINE["trtexec"]), folder)
    except UnavailableError:
        return require(False, "needs trtexec, on PATH or in PERFWATCH_TESTS_TRTEXEC")


def measure(job):
    return list(run_isolated(tasks.measure, job, 1800, print))


def test_an_engine_is_built_measured_cached_and_paired(backend, tmp_path):
    content = models.convolutions(4, dims=("batch", 16, 128, 128))
    shapes = [{"x": "2x16x128x128"}, {"x": "16x16x128x128"}]
    job = job_for(tmp_path, content, MACHINE, backend=backend, shapes=shapes)
    small, large = measure(job)
    totals = derive(large.measurement).totals
    assert totals.macs == 4 * 16 * 128 * 128 * 16 * 16 * 9
    assert small.measurement.timing.median_ms < totals.latency_ms
    assert 0.8 < totals.layer_sum_ms / totals.latency_ms < 2
    assert large.measurement.mode == {"cuda_graph": "on", "spin_wait": "on", "data_transfers": "off"}

    again = measure(job)[1]
    assert again.measurement.build == large.measurement.build
    [outcome] = run_isolated(time_pair, PairOrder(large, again, Child), 1800, print)
    assert (outcome.pair.ratio.value, outcome.health.disturbances) == (pytest.approx(1, rel=0.02), ())


def counting():
    nodes = [node("NonZero", ["x"], ["where"]), node("Cast", ["where"], ["y"], to=1)]
    return models.serialized(nodes, {"x": [64, 64]})


@pytest.mark.parametrize(
    ("make", "shapes"),
    [(models.embedding, {"ids": "2x64"}), (models.reshaping, {"size": "3x8"}), (counting, {})],
)
def test_token_ids_shape_tensors_and_growing_outputs(backend, tmp_path, make, shapes):
    [measured] = measure(job_for(tmp_path, make(), MACHINE, backend=backend, shapes=shapes))
    assert derive(measured.measurement).totals.layer_sum_ms > 0


def test_a_quarter_millisecond_engine_is_within_2_percent_of_trtexec(tmp_path):
    needs("tensorrt", tmp_path)
    needs("trtexec", tmp_path)
    rows = 256
    for _ in range(6):  # GPUs differ, so the engine is sized for this one
        job = job_for(tmp_path, models.convolutions(8, dims=(1, 16, rows, 128)), MACHINE)
        measurement = measure(job)[0].measurement
        if 0.2 < measurement.timing.median_ms < 0.3:
            break
        rows = max(1, round(rows * 0.25 / measurement.timing.median_ms))
    assert 0.2 < measurement.timing.median_ms < 0.3

    program = Trtexec(job.machine, tmp_path)
    mode = ["--useCudaGraph", "--useSpinWait", "--noDataTransfers"]  # TensorRT 11 takes them with a warning
    engine = job.cache_dir / "engines" / measurement.build.cache_key / "engine"
    ratios = []
    for _ in range(3):
        log = program.run([f"--loadEngine={engine}", *mode], "timing")
        theirs = float(re.search(r"\] GPU Compute Time: .*?median = (\S+) ms", log)[1])
        ratios.append(measure(job)[0].measurement.timing.median_ms / theirs)
    assert median(ratios) == pytest.approx(1, abs=0.02)


def test_copies_add_to_the_host_latency_and_streams_to_the_throughput(backend, tmp_path):
    content = models.convolutions(8, dims=(1, 16, 64, 64))  # too small to fill a GPU
    plain, copied, overlapped = (
        measure(job_for(tmp_path, content, MACHINE, backend=backend, **settings))[0].measurement.timing
        for settings in ({}, {"data_transfers": True}, {"inference_streams": 4})
    )
    assert (plain.host_median_ms, copied.host_median_ms > copied.median_ms) == (None, True)
    assert overlapped.throughput_qps > plain.throughput_qps


@pytest.mark.parametrize("kind", wrapped.KINDS)
def test_a_plan_is_measured_inside_each_wrapper(backend, tmp_path, kind):
    content = models.convolutions(dims=(8, 3, 64, 64), name="images")
    [built] = measure(job_for(tmp_path, content, MACHINE, backend=backend))
    path, files = wrapped.each(next(tmp_path.glob("cache/engines/*/engine")).read_bytes())[kind]
    wrapped.write(tmp_path, files)
    [job] = split(job_for(tmp_path, None, MACHINE, backend=backend, onnx=None, engine=path))
    [again] = measure(unwrap(job, print, lambda: "".join(tasks.compute_capability(job, Steps()))))
    assert again.measurement.profile.names == built.measurement.profile.names
    assert again.measurement.shapes == "8x3x64x64"
