import json

import pytest
from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.layer import Layer
from perfwatch.engine.measurement import Build, Device
from perfwatch.gate.explain.lint import lint
from perfwatch.gate.explain.lint_groups import group_findings
from perfwatch.gate.explain.precisions import uses_tensor_cores
from perfwatch.readers.export import read_export
from tests.gate.networks import CUDA_CORES, FP32, INT8, NHWC8, chain, conv, engine_of, reformat


def found(engine, rule):
    return [name for finding in lint(engine) if finding.rule == rule for name in finding.layers]


@pytest.mark.parametrize(
    ("tactic", "expected"),
    [
        ("ampere_h16816cudnn_128x128_ldg8_relu_exp_stages_64x3_small_nhwc_tn_v1", True),
        ("ampere_fp16_s16816gemm_fp16_64x64_sliced1x2_ldg8_relu_f2f_stages_64x6_tn", True),
        ("trt_volta_h884cudnn_256x64_ldg8_relu_exp_small_nhwc_tn_v1", True),
        ("turing_int8_i8816cudnn_int8_128x128_ldg16_relu_small_nt_v1", True),
        ("cutlass3x_sm90_tensorop_h64x128x16gemm_f16_f16_f16_void_f16", True),
        ("sm50_xmma_convolution_depthwiseHMMA_FP16NHWCx8_TR3_TS3_STRIDEH1_STRIDEW1", True),
        ("sm86_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize64x64x64_stage3_warpsize2x2x1_tensor16x8x8", True),
        (CUDA_CORES, False),
        ("ampere_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_nt_v1", False),
        ("turing_fp16x2_hcudnn_fp16x2_128x64_relu_medium_nn_v1", False),
        ("ampere_fp32_icudnn_int8x4_128x64_relu_medium_nn_v1", False),
        ("sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1", None),
        ("__myl_MulSum_0x884d16816", None),
        (None, None),
    ],
)
def test_what_a_kernels_name_tells(tactic, expected):
    assert uses_tensor_cores(Layer(name="", type=None, kind="convolution", tactic=tactic)) is expected


def test_fp16_has_only_the_reformats_at_its_ends(corpus):
    findings = lint(read_export([corpus / "resnet18-a100-fp16"]))
    assert [finding.rule for finding in findings] == ["reformat", "reformat"]
    assert "--inputIOFormats" in findings[0].advice
    assert "--outputIOFormats" in findings[1].advice


def test_qat_has_ten_stand_alone_quantizers_and_a_stem_without_tensor_cores(corpus):
    engine = read_export([corpus / "resnet18-a100-qat"])
    numbers = (2, 15, 40, 65, 101, 126, 162, 187, 223, 250)
    assert sorted(found(engine, "standalone_qdq")) == sorted(f"QuantizeLinear_{number}" for number in numbers)
    assert found(engine, "no_tensor_cores") == ["conv1.weight + QuantizeLinear_7 + Conv_9"]
    findings = lint(engine)
    reformats_ms = sum(
        finding.cost_ms for finding in findings if finding.rule in ("reformat", "standalone_qdq")
    )
    assert reformats_ms == pytest.approx(0.2785, abs=5e-5)
    assert [finding.cost_ms for finding in findings] == sorted(
        (finding.cost_ms for finding in findings), reverse=True
    )


def test_a_fully_quantized_engine_has_only_its_input_to_mend(corpus):
    findings = lint(read_export([corpus / "resnet18-a100-qat-residual-qgap"]))
    assert [(finding.rule, finding.layers) for finding in findings] == [
        ("standalone_qdq", ("QuantizeLinear_2",))
    ]


def test_tensor_cores_are_missed_only_where_they_could_be_had():
    depthwise = conv("depthwise")._replace(extra={"TacticName": CUDA_CORES, "Groups": 64})
    old_gpu = conv("old", tactic="maxwell_scudnn_128x32_relu_small_nn_v1")
    engine = chain([conv("slow", tactic=CUDA_CORES), conv("unknown", tactic="sm999_new"), depthwise, old_gpu])
    assert found(engine, "no_tensor_cores") == ["slow"]
    pascal = Device(properties={"Compute Capability": "6.1"})
    assert found(derive(replace(engine.measurement, device=pascal)), "no_tensor_cores") == []


def test_a_layer_in_a_wider_precision_than_the_rest():
    island = [reformat("up", FP32), conv("wide", 1), reformat("down", NHWC8)]
    assert found(chain([conv("a"), *island, conv("b")]), "precision_fallback") == ["wide"]
    assert found(chain([conv("a"), conv("b")], format=FP32), "precision_fallback") == []


def test_only_the_last_layer_may_leave_int8():
    steps = [conv("leaves", format=NHWC8), reformat("q", INT8, "QDQ"), conv("last", format=FP32)]
    assert found(chain(steps, format=INT8), "unquantized_output") == ["leaves"]


@pytest.mark.parametrize(("format", "expected"), [(INT8, ["b", "c"]), (NHWC8, []), (FP32, [])])
def test_channels_are_aligned_by_precision_but_for_images_and_classes(format, expected):
    steps = [conv("a", channels=32), conv("b", channels=24), conv("c", channels=32), conv("d", channels=10)]
    assert found(chain(steps, format=format, channels=3), "channel_alignment") == expected


def test_every_writer_of_a_concatenation_has_its_reader():
    built = chain([conv("left", format=FP32), conv("right"), conv("join")], format=INT8)
    info = json.loads(built.measurement.layer_info)
    left, right, _ = info["Layers"]
    right["Inputs"], left["Outputs"] = left["Inputs"], right["Outputs"]
    assert sorted(found(engine_of(info), "unquantized_output")) == ["left", "right"]


def test_unfused_attention_costs_its_three_kernels(shared):
    [finding] = lint(read_export([shared / "reported/lint_unfused_attention"]))
    assert (finding.rule, len(finding.layers)) == ("unfused_attention", 3)
    assert finding.cost_ms == pytest.approx(0.3 + 0.2 + 0.3)


def test_both_reformats_of_a_round_trip_name_the_layer_between(shared):
    findings = lint(read_export([shared / "reported/reformat_round_trip/b"]))
    assert [finding.advice.split()[0] for finding in findings] == ["/edge/Pad"] * 2


def test_a_transformer_that_stayed_in_fp32(corpus):
    groups = group_findings(read_export([corpus / "depth-anything-trt10/fp32"]))
    assert [group.rule for group in groups[:2]] == ["wider_than_asked", "unfused_attention"]
    assert [(row.findings, row.blocks) for row in groups[1].rows] == [(12, 12)]
    in_fp16 = lint(read_export([corpus / "depth-anything-trt10/fp16"]))
    assert {finding.rule for finding in in_fp16} == {"reformat"}


@pytest.mark.parametrize(
    ("options", "format", "is_found"),
    [
        ({}, FP32, False),
        ({"Precision": "FP32"}, FP32, False),
        ({"Precision": "FP32+FP16"}, FP32, True),
        ({"precision": "bf16"}, FP32, True),
        ({"trtexec_args": "--best --noTF32"}, FP32, True),
        ({"precision": "int8"}, NHWC8, True),
        ({"precision": "fp16+int8"}, NHWC8, False),
    ],
)
def test_work_in_a_wider_type_than_any_that_was_asked_for(options, format, is_found):
    measurement = chain([conv("a"), conv("b")], format=format).measurement
    engine = derive(replace(measurement, build=Build(options=options)))
    assert found(engine, "wider_than_asked") == ["a", "b"] * is_found
