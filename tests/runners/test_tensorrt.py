"""The tensorrt backend against stand-ins that hold it to the real bindings' names and signatures."""

import ast
from pathlib import Path

import numpy as np
import pytest

import perfwatch.runners
from perfwatch.engine.derive import derive
from perfwatch.errors import InputError, UnavailableError
from tests.runners import models, test_gpu
from tests.runners.fixtures import compile_library
from tests.runners.models import job_for, node
from tests.runners.standins import machine
from tests.runners.standins.world import World

MAJORS = (8, 10, 11)
DYNAMIC = ("batch", 3, 2, 2)


@pytest.mark.parametrize("major", MAJORS)
def test_a_recorded_engine_comes_back_as_recorded(machines, tmp_path, corpus, major):
    job = job_for(tmp_path, models.like_resnet())
    [measured], _, after = machines.measure(job, major, recording=str(corpus / "resnet18-a100-fp16"))

    totals = derive(measured).totals
    assert (totals.layers, totals.reformat_count) == (36, 2)
    assert totals.layer_sum_ms == pytest.approx(1.0168, abs=1e-4)
    assert totals.latency_ms == pytest.approx(0.8622, rel=0.01)  # profiled inferences take half as long again
    assert measured.timing.median_ms <= measured.timing.p90_ms <= measured.timing.p99_ms
    assert measured.inputs == {"input.1": (32, 3, 224, 224)}
    assert measured.device.name == "NVIDIA A100 80GB PCIe"
    version = {8: "8.6.1", 10: "10.16.1", 11: "11.4.0"}[major]
    assert measured.tools == {"TensorRT": version, "CUDA": "12.8", "driver": "570.86.15"}
    assert measured.mode == {"cuda_graph": "on", "spin_wait": "on", "data_transfers": "off"}
    assert measured.build.device_memory_bytes == 51_380_224
    assert measured.build.engine_bytes > 0
    assert measured.health.disturbances == ()
    assert after.live == set()


@pytest.mark.parametrize("cuda_graph", [True, False])
def test_the_gpu_is_kept_fed(machines, tmp_path, cuda_graph):
    job = job_for(tmp_path, models.convolutions(), cuda_graph=cuda_graph)
    [measured], _, _ = machines.measure(job, inference_ms=0.25)
    assert measured.timing.max_ms == pytest.approx(0.25)  # waiting for each inference would give 0.26
    assert measured.mode["cuda_graph"] == ("on" if cuda_graph else "off")


@pytest.mark.parametrize(
    ("cuda_graph", "enqueue_ms", "bound_ms"), [(False, 0.18, None), (False, 0.2, 0.21), (True, 0.2, None)]
)
def test_a_slow_enqueue_is_noted_where_trtexec_warns(machines, tmp_path, cuda_graph, enqueue_ms, bound_ms):
    """Above 0.8 of the compute time, in sampleReporting.cpp. Each call costs the host 0.01 ms besides."""
    job = job_for(tmp_path, models.convolutions(), cuda_graph=cuda_graph)
    [measured], _, _ = machines.measure(job, inference_ms=0.25, enqueue_ms=enqueue_ms)
    assert measured.timing.enqueue_bound_ms == pytest.approx(bound_ms)
    assert ("cuda_graph = true" in " ".join(derive(measured).hints)) == (bound_ms is not None)


@pytest.mark.parametrize("major", [10, 11])
def test_an_aliased_output_lies_on_its_input(machines, tmp_path, major):
    job = job_for(tmp_path, models.convolutions(dims=(2, 10, 1, 1)), data_transfers=True)
    [measured], _, after = machines.measure(job, major, aliases={"y": "x"})
    assert (list(measured.outputs.figures), after.live) == (["y"], set())


@pytest.mark.parametrize("major", MAJORS)
def test_copies_count_in_the_host_latency_alone(machines, tmp_path, major):
    job = job_for(tmp_path, models.convolutions(dims=(1, 16, 32, 32)), data_transfers=True)
    [measured], _, after = machines.measure(job, major, inference_ms=0.25)
    in_bytes, out_bytes = 16 * 32 * 32 * 4, 2 * 10 * 4
    assert after.copies >= {("HostToDevice", in_bytes), ("DeviceToHost", out_bytes)}
    assert (measured.mode["data_transfers"], after.live) == ("on", set())
    assert measured.timing.median_ms == pytest.approx(0.25)
    assert measured.timing.host_median_ms == pytest.approx(0.25 + (in_bytes + out_bytes) / 1e5)


def test_an_output_that_depends_on_the_data_is_copied_at_its_real_size(machines, tmp_path):
    job = job_for(tmp_path, models.convolutions(), data_transfers=True)
    assert ("DeviceToHost", 7 * 4 * 4) in machines.measure(job, growing_output=True)[2].copies


def test_each_stream_has_a_context_of_its_own(machines, tmp_path):
    [measured], _, after = machines.measure(job_for(tmp_path, models.convolutions(), inference_streams=3))
    assert (measured.mode["inference_streams"], after.contexts, after.live) == ("3", [0, 0, 0], set())
    assert (measured.timing.count % 3, measured.profile.mean_ms) == (0, (0.25,))


@pytest.mark.parametrize(
    ("fault", "cause"), [("silent", "reported no layers"), ("strangers", "name no layer")]
)
def test_a_failed_profile_keeps_the_timing(machines, tmp_path, fault, cause):
    [measured], _, after = machines.measure(job_for(tmp_path, models.convolutions()), profiler_fault=fault)
    engine = derive(measured)
    assert (engine.totals.latency_ms, engine.layers, after.live) == (pytest.approx(0.25), (), set())
    assert (measured.shapes, cause in " ".join(engine.hints)) == ("1x16x16x16", True)


def test_a_failed_capture_is_stored_as_no_graph(machines, tmp_path):
    [measured], _, after = machines.measure(job_for(tmp_path, models.convolutions()), capturable=False)
    assert measured.mode["cuda_graph"] == "off"
    assert measured.profile.mean_ms == (0.25,)
    assert after.live == set()


def test_layers_are_profiled_without_the_graph_where_it_reports_none(machines, tmp_path):
    [measured], _, _ = machines.measure(job_for(tmp_path, models.convolutions()), profiles_graphs=False)
    assert (measured.mode["cuda_graph"], measured.profile.mean_ms) == ("on", (0.25,))


@pytest.mark.parametrize("major", MAJORS)
def test_build_defaults_are_trtexecs(machines, tmp_path, major):
    _, _, after = machines.measure(job_for(tmp_path, models.convolutions()), major)
    [build] = after.builds
    assert (build["flags"], build["avg_timing_iterations"], build["pools"]) == (["TF32"], 8, {})
    assert build["network_flags"] == (["EXPLICIT_BATCH"] if major == 8 else [])
    assert "builder_optimization_level" not in build


def test_settings_reach_the_builder(machines, tmp_path):
    settings = {"precision": ["fp16", "int8"], "tf32": False, "workspace_mib": 512, "optimization_level": 5}
    job = job_for(tmp_path, models.convolutions(), output_formats=["fp16:chw"], **settings)
    [measured], _, after = machines.measure(job)
    [build] = after.builds
    assert (build["flags"], build["pools"]) == (["FP16", "INT8"], {"WORKSPACE": 512 * 2**20})
    assert (build["builder_optimization_level"], build["outputs"]["y"]["dtype"]) == (5, "HALF")
    assert (build["inputs"]["x"]["range"], build["outputs"]["y"]["range"]) == ([-2, 2], [-4, 4])
    assert measured.build.options["precision"] == "fp16+int8"


def quantized():
    nodes = [node("QuantizeLinear", ["x", "s"], ["q"]), node("DequantizeLinear", ["q", "s"], ["y"])]
    return models.serialized(nodes, {"x": [1, 4]}, {"s": np.array(0.1, np.float32)})


def test_a_quantized_model_keeps_its_own_scales(machines, tmp_path):
    _, _, after = machines.measure(job_for(tmp_path, quantized(), precision="int8"))
    assert after.builds[0]["inputs"]["x"]["range"] is None


@pytest.mark.parametrize(
    ("major", "settings", "message"),
    [
        (11, {"precision": "fp16"}, "TensorRT 11.4.0 has no fp16 flag"),
        (8, {"precision": "bf16"}, "TensorRT 8.6.1 has no bf16 flag"),
        (8, {"strongly_typed": True}, "no strong typing"),
        (11, {"input_formats": ["fp16:chw"]}, "set the type in the ONNX file"),
        (10, {"input_formats": ["chw", "chw"]}, "has 2 entries"),
        (10, {"input_formats": ["fp16:nhwc"]}, "not an I/O format"),
        (10, {"strongly_typed": True, "precision": "fp16"}, "Remove `precision`"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(machines, tmp_path, major, settings, message):
    with pytest.raises(InputError, match=message):
        machines.measure(job_for(tmp_path, models.convolutions(), **settings), major)


def test_several_shapes_share_one_engine(machines, tmp_path):
    shapes = [{"x": "4x3x2x2"}, {"x": "2x3x2x2"}]
    job = job_for(tmp_path, models.convolutions(dims=DYNAMIC), shapes=shapes, max_shapes={"x": "9x3x2x2"})
    measured, _, after = machines.measure(job)
    assert [side.shapes for side in measured] == ["4x3x2x2", "2x3x2x2"]
    [build] = after.builds
    assert [dims[0] for dims in build["profile"]["shapes"]["x"]] == [2, 4, 9]


@pytest.mark.parametrize("major", [8, 11])
def test_a_shape_tensor_gets_its_value_on_the_host(machines, tmp_path, major):
    job = job_for(tmp_path, models.reshaping(), shapes={"size": "3x8"})
    [measured], _, after = machines.measure(job, major)
    assert after.builds[0]["profile"]["values"] == {"size": [[3, 8]] * 3}
    assert measured.inputs == {"x": (4, 6), "size": (2,)}


@pytest.mark.parametrize(("layout", "width"), [("hwc8", 8), ("chw4", 4), ("hwc", 3)])
def test_input_data_is_laid_out_as_the_engine_wants(machines, tmp_path, layout, width):
    values = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 2, 2)
    np.save(tmp_path / "x.npy", values)
    content = models.convolutions(dims=values.shape)
    _, _, after = machines.measure(
        job_for(tmp_path, content, input_formats=[f"fp16:{layout}"], input_data="x.npy")
    )
    expected = np.pad(values, [(0, 0), (0, width - 3), (0, 0), (0, 0)]).transpose(0, 2, 3, 1)
    assert set(after.uploads) == {expected.astype(np.float16).tobytes()}


def test_an_output_whose_size_depends_on_the_data(machines, tmp_path):
    [measured], _, after = machines.measure(job_for(tmp_path, models.convolutions()), growing_output=True)
    assert (measured.mode["cuda_graph"], after.live) == ("off", set())
    assert after.builds[0]["has_profile"]  # as trtexec gives it, although every input is static


def test_a_dla_core_is_a_device_of_its_own(machines, tmp_path):
    job = job_for(tmp_path, models.convolutions(), dla_core=1)
    [measured], _, after = machines.measure(job, gpu="Orin", dla_cores=2, nvml=False)
    assert measured.device.name == "Orin (108 SMs, 1.512 GHz memory, DLA 1)"
    assert after.builds[0]["flags"] == ["FP16", "GPU_FALLBACK", "PREFER_PRECISION_CONSTRAINTS", "TF32"]
    assert (measured.mode["cuda_graph"], "driver" in measured.tools) == ("off", False)
    with pytest.raises(UnavailableError, match="there is no DLA core 1"):
        machines.measure(job)


def test_a_prebuilt_engine_is_measured_at_its_optimal_shape(machines, tmp_path):
    content = models.convolutions(dims=DYNAMIC)
    machines.measure(job_for(tmp_path, content, opt_shapes={"x": "4x3x2x2"}))
    next(tmp_path.glob("cache/engines/*/engine")).rename(tmp_path / "built.plan")

    [measured], _, after = machines.measure(job_for(tmp_path, onnx=None, engine="built.plan"))
    assert (measured.shapes, measured.build.build_s, after.builds) == ("4x3x2x2", None, [])
    with pytest.raises(UnavailableError, match=r"refuses the shape of 'x'(?s:.*)optimization profile"):
        machines.measure(job_for(tmp_path, engine="built.plan", shapes={"x": "5x3x2x2"}))
    with pytest.raises(UnavailableError, match=r"11.4.0 cannot load the engine(?s:.*)Version tag"):
        machines.measure(job_for(tmp_path, engine="built.plan"), 11)


def test_only_a_change_rebuilds_and_then_with_the_timing_cache(machines, tmp_path):
    def caches_given(job, major=10, **described):
        return [build["cache"] for build in machines.measure(job, major, **described)[2].builds]

    job = job_for(tmp_path, models.convolutions())
    assert caches_given(job) == [""]
    assert caches_given(job) == []
    assert caches_given(job_for(tmp_path, cuda_graph=False)) == []
    assert caches_given(job_for(tmp_path, precision="fp16")) == ["timed;"]
    assert caches_given(job, 11) == [""]
    assert caches_given(job, gpu="NVIDIA L4") == [""]
    for file in tmp_path.glob("cache/timing/*"):
        file.write_text("damaged")
    assert caches_given(job_for(tmp_path, models.convolutions(seed=1))) == [""]


def test_an_engine_from_another_build_of_the_same_version_is_built_again(machines, tmp_path):
    job = job_for(tmp_path, models.convolutions())
    builds = [len(machines.measure(job, build_number=number)[2].builds) for number in (2, 6, 6)]
    assert builds == [1, 1, 0]


def test_plugins_are_loaded_and_hashed_by_content(machines, tmp_path):
    compile_library(tmp_path / "static.so", ["anything"])
    compile_library(tmp_path / "dynamic.so", ["setLoggerFinder", "getCreators"])
    job = job_for(tmp_path, models.convolutions(), plugins=["static.so", "dynamic.so"])
    [first], _, after = machines.measure(job)
    assert after.plugins == ["dynamic.so"]

    (tmp_path / "static.so").unlink()
    compile_library(tmp_path / "static.so", ["something_else"])
    [second], _, after = machines.measure(job)
    assert first.tools["plugins"] != second.tools["plugins"]
    assert len(after.builds) == 1

    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(UnavailableError, match=r"text\.so cannot be loaded"):
        machines.measure(job_for(tmp_path, plugins=["text.so"]))


@pytest.mark.parametrize(
    ("described", "machine_settings", "message"),
    [
        ({"build_error": "Could not find any implementation"}, {}, r"cannot build(?s:.*)Could not find any"),
        ({"build_error": "Error Code 2: OutOfMemory"}, {}, "The GPU is out of memory"),
        ({"free_bytes": 100}, {}, "cudaErrorMemoryAllocation. The GPU is out of memory"),
        ({}, {"device": 3}, "there is no GPU 3"),
    ],
)
def test_failures_name_their_cause(machines, tmp_path, described, machine_settings, message):
    with pytest.raises(UnavailableError, match=message) as raised:
        machines.measure(job_for(tmp_path, models.convolutions(), machine_settings), **described)
    if logged := described.get("build_error"):
        assert logged not in str(raised.value)  # which may be published


@pytest.mark.parametrize("major", [10, 11])
@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("execute_async_v3(", "execute_async_v2(", "AttributeError"),
        ("config.avg_timing_iterations", "config.average_timing_iterations", "AttributeError"),
        ("ProfilingVerbosity.DETAILED", "ProfilingVerbosity.VERBOSE", "AttributeError"),
        ("ProfilingVerbosity.LAYER_NAMES_ONLY", "LayerInformationFormat.JSON", "TypeError"),
        ("parse_from_file(str(source))", "parse_from_file(source)", "TypeError"),
        ("ignore_mismatch=", "ignore_mismatches=", "TypeError"),
        ("cudaGraphInstantiate(graph, 0)", "cudaGraphInstantiate(graph)", "TypeError"),
        ("cudaEventElapsedTime", "cudaEventElapsed", "AttributeError"),
        ("whole, nvml.NVML_TEMPERATURE_GPU)", "whole)", "TypeError"),
        ("nvmlSystemGetDriverVersion", "nvmlGetDriverVersion", "AttributeError"),
    ],
)
def test_a_planted_mistake_is_caught(machines, tmp_path, major, right, wrong, error):
    job = job_for(tmp_path, models.convolutions())
    assert machines.call(major, machine.with_mistake, job, right, wrong) == error


def test_the_gpu_tests_way_to_spoil_a_capture(machines):
    assert machines.call(10, test_gpu.capture_and_carry_on) == (True, 5)


def statements(node):
    """The lines of simple statements, but for those on the way to an error."""
    for child in ast.iter_child_nodes(node):
        raises = isinstance(child, ast.If) and isinstance(child.body[-1], ast.Raise)
        if isinstance(child, ast.ExceptHandler) or raises:
            continue
        is_simple = isinstance(child, ast.stmt) and not hasattr(child, "body")
        if is_simple and any(isinstance(part, ast.Attribute) for part in ast.walk(child)):
            yield range(child.lineno, child.end_lineno + 1)
        else:
            yield from statements(child)


def test_every_call_is_made_against_the_real_bindings(machines, tmp_path):
    """A call that no scenario reaches would be checked by nothing."""
    folder = Path(perfwatch.runners.__file__).parent
    files = [str(path) for path in (*folder.glob("trt/*.py"), folder / "machine/nvml.py")]
    plugin = str(compile_library(tmp_path / "plugin.so", ["setLoggerFinder"]))
    (pinned := tmp_path / "pinned").write_text("timed;")
    run = set()
    for major in (10, 11, 8):
        weak = (
            {"precision": "int8", "input_formats": ["fp16:hwc8"]}
            if major < 11
            else {"input_formats": ["hwc8"]}
        )
        remedies = {
            "sparsity": True,
            "max_aux_streams": 2,
            "tiling_optimization_level": 1 if major > 8 else None,
        }
        scenarios = [
            (models.convolutions(dims=DYNAMIC), weak | {"dla_core": 0}, {"dla_cores": 1, "mig": "parent"}),
            (models.convolutions(), {"rate_hz": 5000}, {}),
            (models.convolutions(), {"data_transfers": True}, {"growing_output": True}),
            (models.convolutions(), {"dla_core": 0, "tf32": False}, {"dla_cores": 1, "growing_output": True}),
            (models.reshaping(), {"shapes": {"size": "3x8"}, "workspace_mib": 1}, {"capturable": False}),
            (models.convolutions(), {}, {"aliases": {"y": "x"} if major > 8 else {}}),
            (models.giving_a_shape(), remedies | {"timing_cache": str(pinned)}, {}),
            (models.reshaping(), {"optimization_level": 1, "plugins": [plugin]}, {"nvml_lacks": OLD_DRIVER}),
        ]
        jobs = []
        for number, (content, settings, described) in enumerate(scenarios):
            (place := tmp_path / f"{major}-{number}").mkdir()
            jobs.append((job_for(place, content, **settings), World(**described)))
        run |= machines.call(major, machine.lines_run, jobs, files)

    missed = {
        (Path(file).name, function.name)
        for file in files
        for function in ast.walk(ast.parse(Path(file).read_text()))
        if isinstance(function, ast.FunctionDef)
        for lines in statements(function)
        if not any((file, line) in run for line in lines)
    }
    # These need a failure, or trtexec, and have tests of their own.
    assert missed <= {
        ("library.py", "failure"),
        ("library.py", "log"),
        ("nvml.py", "find"),
        ("nvml.py", "uuid"),
        ("nvml.py", "driver_version"),
    }


OLD_DRIVER = ["nvmlDeviceGetCurrentClocksEventReasons"]
