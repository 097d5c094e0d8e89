"""Every real export is read, or refused for the right reason.

Counts and times are those of the corpus's census. Where `reformat_count` is higher than its count of
Reformat layers, the rest are MyelinReformat layers, or generated kernels that only move data.
"""

import pytest

from perfwatch.errors import InputError
from perfwatch.readers.export import read_export

A100 = "resnet18-a100-"
MNIST = "mnist-trt10-rebuild/{}/model-trained-exportLayerInfo.log"
MNIST_LOG = "mnist-trt10-rebuild/{}/result-05.log"
# Path: layers, reformat_count, layer_sum_ms, latency_ms
FIGURES = {
    A100 + "fp32": (32, 1, 2.1238, 1.9907),
    A100 + "fp16": (36, 2, 1.0168, 0.8622),
    A100 + "qat": (37, 12, 1.0957, 0.8826),
    A100 + "qat-residual": (26, 3, 0.7311, 0.5458),
    A100 + "qat-residual-qgap": (24, 1, 0.6728, 0.4998),
    "alexnet-trt10-rebuild/a": (14, 1 + 1, 0.5500, 0.4990),
    "alexnet-trt10-rebuild/b": (14, 1 + 1, 0.5242, 0.4956),
    "torchvision-trt10": (26, 1, 0.3635, None),
    **{f"resnet18-torchtrt-rebuild/{build}": (26, 1, None, None) for build in "abc"},
    "inspector-reindented-trt10": (123, 2, None, None),
    **{MNIST.format(build): (9, 0 + 1, None, None) for build in "abcd"},
    "controlnet-trt8-commits/a": (385, 53 + 4, 8.9730, None),
    "controlnet-trt8-commits/b": (388, 69 + 14, 3.5919, None),
    "controlnet-trt8-commits/c": (389, 58 + 21, 15.2946, None),
    "mnist-names-only-trt8": (12, 2, None, 0.156738),
    "mnist-names-only-trt8/result-PrintInformation.log": (12, 2, None, 0.156738),
    "mnist-names-only-trt8/trt86": (15, 5, None, None),
    MNIST_LOG.format("a"): (16, 4, 0.0710, None),
    MNIST_LOG.format("b"): (16, 4, 0.0678, None),
    MNIST_LOG.format("c"): (16, 4, 0.0731, None),
    MNIST_LOG.format("d"): (15, 4, 0.0833, None),
    "mnist-trt10-dynamic": (13, 1 + 3, None, None),
    "sparsedrive-trt85-logs/map_det_inference.log": (838, 96, 23.8792, None),
    "sparsedrive-trt85-logs/motion_inference.log": (51, 29, 5.4153, None),
    "centerpoint-trt82-log": (94, 38, 2.5803, 2.35217),
    "nano-trt80-logs/fast_scnn_384x384.log": (None, None, None, 17.2108),
    "nano-trt80-logs/efficientdet-lite0_fp16.log": (None, None, None, 40.0618),
}
RESNET_18 = (11_684_712, 58_050_347_008 // 32)
# Convolutions of 5x5 to 32 and 64 channels, then products to 1,024 and 10, whose biases are not listed.
MNIST_COSTS = (832 + 51_264 + 3136 * 1024 + 10_240, 800 * 28**2 + 51_200 * 14**2 + 3136 * 1024 + 10_240)
COSTS = {
    **{case: (11_684_712, 58_050_347_008) for case in FIGURES if case.startswith(A100)},
    **{f"alexnet-trt10-rebuild/{build}": (61_100_840, 714_188_480) for build in "ab"},
    **{f"resnet18-torchtrt-rebuild/{build}": RESNET_18 for build in "abc"},
    "torchvision-trt10": RESNET_18,
    # torchvision's MobileNetV2 has 3,504,872 parameters; folding its batch norms takes one per channel.
    "inspector-reindented-trt10": (3_504_872 - 17_056, 300_774_272),
    MNIST.format("a"): MNIST_COSTS,
    "mnist-trt10-dynamic": MNIST_COSTS,
}
REFUSALS = {
    **{f"mnist-trt10-rebuild/{build}": "different builds" for build in "abcd"},
    "nano-trt80-logs/trtexec.log": "20 runs",
    "sparsedrive-trt85-logs": "two engines",
    "failed-and-cut-logs/result-FP16.txt": "FAILED",
    "failed-and-cut-logs/output.txt": "FAILED.*\n.*IShuffleLayer",
    "failed-and-cut-logs/Help.txt": "--help output",
    "alexnet-trt10-rebuild": "Give one of a, b",
    "SOURCES.tsv": "not an export",
}


@pytest.mark.parametrize("case", FIGURES)
def test_figures(corpus, case):
    totals = read_export([corpus / case]).totals
    found = (totals.layers, totals.reformat_count, totals.layer_sum_ms, totals.latency_ms)
    assert found == pytest.approx(FIGURES[case], abs=1e-4)


@pytest.mark.parametrize("case", COSTS)
def test_costs(corpus, case):
    totals = read_export([corpus / case]).totals
    assert (totals.params, totals.macs, totals.cost_coverage) == (*COSTS[case], 1)


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals(corpus, case):
    with pytest.raises(InputError, match=REFUSALS[case]) as refusal:
        read_export([corpus / case])
    assert str(corpus / case) in str(refusal.value)


@pytest.mark.parametrize(
    ("case", "ms"),
    [
        ("fp32", 0.0451),
        ("fp16", 0.0881),
        ("qat", 0.2785),
        ("qat-residual", 0.1157),
        ("qat-residual-qgap", 0.0952),
    ],
)
def test_reformat_time(corpus, case, ms):
    assert round(read_export([corpus / (A100 + case)]).totals.reformat_ms, 4) == ms


def test_trex_metadata_gives_the_device_mode_and_build(corpus):
    measurement = read_export([corpus / (A100 + "qat")]).measurement
    assert measurement.device.name == "NVIDIA A100 80GB PCIe"
    assert measurement.device.properties.items() >= {"SMs": 108, "Compute Capability": "8.0"}.items()
    assert measurement.inputs == {"input.1": (32, 3, 224, 224)}
    assert measurement.mode == {"cuda_graph": "on", "spin_wait": "on", "data_transfers": "off"}
    assert measurement.tools == {"CUDA": "11.6"}
    assert measurement.build.options["Precision"] == "FP32+FP16+INT8"


def test_a_log_gives_the_device_version_mode_and_build(corpus):
    measurement = read_export([corpus / "nano-trt80-logs/fast_scnn_384x384.log"]).measurement
    assert (measurement.device.name, measurement.tools) == ("NVIDIA Tegra X1", {"TensorRT": "8.0.1"})
    assert measurement.mode == {"cuda_graph": "off", "spin_wait": "off", "data_transfers": "on"}
    assert measurement.inputs == {"input.1": (1, 3, 384, 384)}
    assert (measurement.timing.p99_ms, measurement.timing.count) == (17.2656, 165)
    assert measurement.build.options["Workspace"] == "16 MiB"


def test_a_loaded_engines_build_options_are_unknown(corpus):
    assert (
        read_export([corpus / "sparsedrive-trt85-logs/motion_inference.log"]).measurement.build.options == {}
    )


def test_opaque_layers_make_the_costs_a_lower_bound(corpus):
    engine = read_export([corpus / "controlnet-trt8-commits/a"])
    hidden_ms = sum(layer.latency_ms for layer in engine.layers if layer.type in ("Myelin", "PluginV2"))
    assert engine.totals.cost_coverage == pytest.approx(1 - hidden_ms / 8.9730, abs=1e-4)
    assert not engine.all_params_known
