import pytest
from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Build, Device, Measurement
from perfwatch.gate.explain.changes import explain_changes
from perfwatch.gate.explain.provenance import compare_provenance
from perfwatch.gate.verdict import InputChange
from perfwatch.readers.export import read_export
from tests.runs import measurement

BUILD = Build(model_hash="1" * 32, options_hash="2" * 32, engine_hash="3" * 32, options={"precision": "fp16"})
BASE = Measurement(
    layer_info='{"Layers": [{"TacticValue": "0x1"}]}',
    build=BUILD,
    tools={"TensorRT": "10.3.0", "driver": "550.54"},
    mode={"cuda_graph": "on", "spin_wait": "on"},
    device=Device(name="A100", properties={"SMs": 108}),
)
REBUILT = replace(BUILD, engine_hash="4" * 32)


@pytest.mark.parametrize(
    ("changed", "expected", "phrase"),
    [
        ({"build": replace(REBUILT, model_hash="a" * 32)}, ("model", "1" * 32, "a" * 32), "the model"),
        (
            {"build": replace(BUILD, options_hash="a" * 32)},
            ("build options", "2" * 32, "a" * 32),
            "build options",
        ),
        (
            {"build": replace(BUILD, options_hash="a" * 32, options={})},
            ("build options", "precision=fp16", None),
            "build options (precision=fp16 → none)",
        ),
        (
            {"tools": BASE.tools | {"TensorRT": "10.4.0"}},
            ("TensorRT", "10.3.0", "10.4.0"),
            "TensorRT (10.3.0 → 10.4.0)",
        ),
        (
            {"tools": BASE.tools | {"plugins": "abcd" * 8}},
            ("plugins", None, "abcd" * 8),
            "plugins (none → abcdabcd)",
        ),
        (
            {"mode": BASE.mode | {"cuda_graph": "off"}},
            ("timing mode", "cuda_graph=on", "cuda_graph=off"),
            "timing mode (cuda_graph=on → cuda_graph=off)",
        ),
        (
            {"device": Device(name="A100", properties={"SMs": 42})},
            ("device properties", "SMs=108", "SMs=42"),
            "device properties (SMs=108 → SMs=42)",
        ),
    ],
)
def test_a_change_is_named(changed, expected, phrase):
    what, base, head = expected
    assert compare_provenance(BASE, replace(BASE, **changed)) == (
        (InputChange(what=what, base=base, head=head),),
        f"Changed: {phrase}.",
    )


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({}, "The engine is the same"),
        ({"build": REBUILT}, "Nothing changed. The layers and kernels are the same"),
        (
            {"build": REBUILT, "layer_info": "{}"},
            "Nothing changed. Either the builder chose other tactics, or the machine changed",
        ),
    ],
)
def test_when_nothing_changed_it_says_what_is_left(changed, cause):
    changes, sentence = compare_provenance(BASE, replace(BASE, **changed))
    assert changes == ()
    assert sentence.startswith(cause)


def test_what_is_not_recorded_is_neither_changed_nor_unchanged():
    for pair in ((BASE, Measurement()), (Measurement(), BASE), (Measurement(), Measurement())):
        assert compare_provenance(*pair) == (
            (),
            "Nothing that was recorded changed. "
            "Not recorded: the model, the build options, the tool versions.",
        )


def test_layers_that_plainly_changed_are_not_called_unchanged():
    base, head = derive(measurement()), derive(measurement(reformats_ms=(0.1,)))
    sentence = compare_provenance(base.measurement, head.measurement, explain_changes(base, head))[1]
    assert sentence.startswith("The layers changed. Not recorded: the model")


def test_input_data_is_named_when_it_is_first_given():
    fed = replace(BASE, mode=BASE.mode | {"input_data": "abcd" * 8})
    assert compare_provenance(BASE, fed)[1] == "Changed: input_data (none → abcdabcd)."


def test_real_builds_differ_in_their_precision(corpus):
    base, head = (read_export([corpus / f"resnet18-a100-{build}"]).measurement for build in ("fp16", "fp32"))
    [change], sentence = compare_provenance(base, head)
    assert (change.what, change.base, change.head) == (
        "build options",
        "Precision=FP32+FP16",
        "Precision=FP32",
    )
    assert sentence.endswith("Whether the model changed is not recorded.")
