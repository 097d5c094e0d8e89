import pytest

from perfwatch.errors import InputError
from perfwatch.readers.devices import device_name
from perfwatch.readers.export import read_export
from perfwatch.readers.trtexec.log import parse_log
from tests.engine.synthetic import layer_info, log_text, profile_text

SUMMARY = "GPU Compute Time: min = 1 ms, max = 9 ms, mean = 3 ms, median = 2 ms, percentile(99%) = 8 ms"
TABLE = """=== Profile (1000 iterations ) ===
   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
    1000.00       1.0000       1.0000      25.0   a  b 1.5
    3000.00       3.0000       3.0000      75.0   Total
    4000.00       4.0000       4.0000     100.0   Total"""
ORIN = """=== System Options ===
DLACore: {}
=== Device Information ===
Selected Device: Orin
SMs: 8
Application Memory Clock Rate: 0.612 GHz"""
TENSORRT_7 = """=== Inference Options ===
Batch: 8
Created input binding for data with dimensions 3x224x224
Host Latency
min: 7 ms (end to end 7 ms)
median: 8 ms (end to end 8 ms)
throughput: 0 qps
GPU Compute
min: 4.25 ms
max: 7 ms
mean: 4.5 ms
median: 4.4 ms
percentile: 5.5 ms at 99%
total compute time: 2.9 s
=== Profile (1000 iterations ) ===
       Layer   Time (ms)   Avg. Time (ms)   Time %
 data to nvm        4.00             0.00      0.1
 {conv,pool}     4996.00             5.00     99.9
       Total     5000.00             5.00    100.0"""


@pytest.fixture
def read(tmp_path):
    def read(*texts):
        for number, text in enumerate(texts):
            (tmp_path / str(number)).write_text(text, encoding="utf-8")
        return read_export([tmp_path / str(number) for number in range(len(texts))])

    return read


@pytest.mark.parametrize(
    "decorate",
    [
        lambda number, line: f"2026-03-04T05:06:07.{number:07}Z {line}",
        lambda number, line: f"[2026-03-04T05:06:07.{number % 1000:03}Z] {line}",
        lambda number, line: f"2026-03-04T05:06:07.000001Z 01O {line}",
        lambda number, line: f"#12 {number / 7:.2f} {line}",
        lambda number, line: f"bench-1  | {line}",
        lambda number, line: f"\x1b[1;32m{line}\x1b[0m\x1b[K",
        lambda number, line: f"\x1b[90m05:06:07\x1b[0m {line}\r",
        lambda number, line: line.replace(" ", "\xa0") if number % 2 else line,
        lambda number, line: line.replace(" ", "\xa0"),
    ],
    ids=["GitHub", "Jenkins", "GitLab", "docker build", "compose", "colours", "both", "pasted", "all pasted"],
)
@pytest.mark.parametrize(
    "case", ["mnist-names-only-trt8/result-PrintInformation.log", "mnist-trt10-rebuild/d/result-05.log"]
)
def test_what_ci_adds_changes_nothing(corpus, read, decorate, case):
    lines = ["Set up job", *(corpus / case).read_text().split("\n"), "Cleaning up"]
    decorated = "\n".join(decorate(number, line) for number, line in enumerate(lines))
    assert read(decorated).measurement == read_export([corpus / case]).measurement


def test_a_log_cut_at_any_line_is_refused(corpus, read):
    lines = (corpus / "mnist-trt10-rebuild/d/result-05.log").read_text().strip().split("\n")
    for kept in range(1, len(lines)):
        with pytest.raises(InputError, match="cut off"):
            read("\n".join(lines[:kept]))


def test_a_table_keeps_odd_names(read):
    engine = read(log_text(TABLE))
    assert [(layer.name, layer.latency_ms) for layer in engine.layers] == [("a  b 1.5", 1), ("Total", 3)]
    assert engine.measurement.tools == {"TensorRT": "11.1.0"}


def test_tensorrt_7(read):
    engine = read(log_text(TENSORRT_7, version="", flags="--dumpProfile --separateProfileRun"))
    assert (engine.totals.latency_ms, engine.measurement.timing.p99_ms) == (4.4, 5.5)
    assert (engine.totals.reformat_count, engine.totals.reformat_ms) == (1, 0.004)
    assert engine.measurement.inputs == {"data": (8, 3, 224, 224)}


def test_a_time_taken_under_the_profiler_is_no_latency(read):
    assert read(log_text(TENSORRT_7, version="", flags="--dumpProfile")).totals.latency_ms is None


def test_a_build_and_its_measurement_are_one_run(read):
    options = "=== Build Options ===\nPrecision: FP32+FP16\nSave engine: /a/m.plan\ntimingCacheFile: /a/c"
    build, measure = log_text(options, flags="--onnx=m.onnx --saveEngine=/a/m.plan"), log_text(SUMMARY)
    measurement = read(build + measure).measurement
    assert (measurement.timing.median_ms, measurement.build.options) == (2, {"Precision": "FP32+FP16"})
    assert read(measure, build).measurement == measurement


def test_a_failed_graph_capture_is_the_mode_that_ran(read):
    body = f"=== Inference Options ===\nCUDA Graph: Enabled\n{SUMMARY}\n"
    warning = "[W] CUDA graph capture failed. The inference will be launched without using CUDA graph."
    assert read(log_text(body)).measurement.mode == {"cuda_graph": "on"}
    assert read(log_text(body + warning)).measurement.mode == {"cuda_graph": "off"}


def test_the_export_outranks_the_logs_table(read):
    rows = [("a  b 1.5", 1.00004), ("idle", 0.0), ("Total", 3.0)]
    assert read(log_text(TABLE), profile_text(rows)).measurement.profile.mean_ms == (1.00004, 0, 3)


def test_a_layer_dump_with_tensorrt_11s_keys(read):
    tensor = "{{ Name: {}, Dimensions: [{}], Strides: [8,1], Datatype: Half, Format: (Linear) Row major }}"
    x, w, y = tensor.format("x", "2,8"), tensor.format("w, tied", "8,4"), tensor.format("y", "2,4")
    line = f"Name: a, b, LayerType: gemm, Inputs: [ {x}], Constants: [ {w}], Outputs: [ {y}], "
    line += "Metadata: [ONNX Layer: m]"
    (layer,) = read(f"Layers:\n{line}\n\nBindings:\nx\ny\n").layers
    assert (layer.name, layer.macs, layer.params, layer.onnx_nodes) == ("a, b", 64, 32, ("m",))


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (
            [log_text(SUMMARY + "\n[E] Cuda failure: out of memory", result="FAILED")],
            "FAILED.*\n.*out of memory",
        ),
        ([log_text(SUMMARY + "\n[E] Assertion failed", result=None)], "cut off.*\nAssertion"),
        ([log_text(SUMMARY, result=None) + log_text(SUMMARY)], "cut off"),
        ([log_text(SUMMARY) * 2], "2 runs"),
        ([log_text(TABLE.replace("    1000.00", "[W]"))], "lost rows"),
        ([log_text(SUMMARY), log_text(TABLE, flags="--loadEngine=other.plan")], "two engines"),
        ([log_text(TABLE), profile_text([("other", 1.0)])], "different builds"),
        ([log_text("Layers:\na\n\nBindings:\nx\n"), layer_info(["b"])], "two engines"),
        (["Layers:\nName: a, LayerType: Scale, Inputs: [], Outputs: []\n"], "cut off"),
    ],
)
def test_refusals(read, texts, cause):
    with pytest.raises(InputError, match=cause):
        read(*texts)


def test_the_name_tells_power_modes_dla_cores_and_mig_profiles_apart(read):
    assert read(log_text(ORIN.format(""))).measurement.device.name == "Orin (8 SMs, 0.612 GHz memory)"
    assert read(log_text(ORIN.format(0))).measurement.device.name == "Orin (8 SMs, 0.612 GHz memory, DLA 0)"
    assert device_name("NVIDIA A100", 108, 1.5) == "NVIDIA A100"
    for reported in ("NVIDIA A100", "NVIDIA A100 MIG 1g.5gb"):
        assert device_name(reported, mig_profile="1g.5gb") == "NVIDIA A100 MIG 1g.5gb"


@pytest.mark.parametrize("cut", ["[I] ", "[01/02/2026-03:04:05] [I] "])
def test_a_log_whose_tags_were_cut_off(read, cut):
    text = log_text("\n".join((ORIN.format(0), SUMMARY, TABLE)))
    assert read(text.replace(cut, "")) == read(text)


def test_an_inference_that_failed_in_a_run_that_passed(read):
    error = "[E] [TRT] engine.cpp (1104) - Cuda Error in execute: 700"
    with pytest.raises(InputError, match=r"an inference FAILED.*\n.*execute: 700"):
        read(log_text(f"Starting inference\n{error}\nWarmup completed 9 queries\n{SUMMARY}"))
    assert read(log_text(f"{error}\nStarting inference\n{SUMMARY}")) == read(log_text(SUMMARY))


CAPTURE_FAILURE = """\
[E] Error[1]: [executionContext.cpp::handleTrainStationRunnerPhase1::146] Error Code 1: Cuda Runtime \
(operation not permitted when stream is capturing)
[W] The specified --useCudaGraph flag has been ignored. The inference will be launched without using CUDA \
graph launch.
"""


def test_a_graph_that_could_not_be_captured_is_no_failed_inference(shared):
    log = (shared / "reported/idle_time/a.log").read_text().replace("Graph: Disabled", "Graph: Enabled")
    log = log.replace("Starting inference\n", "Starting inference\n" + CAPTURE_FAILURE)
    [parts] = parse_log(log)
    assert (parts.mode["cuda_graph"], parts.timing.median_ms) == ("off", 2)
    with pytest.raises(ValueError, match="an inference FAILED"):
        parse_log(log.replace("launch.\n", "launch.\n[E] IExecutionContext::enqueueV3: illegal access\n"))
