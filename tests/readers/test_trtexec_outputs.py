"""trtexec's --exportOutput, as `exportJSONOutput` in samples/common/sampleReporting.cpp writes it."""

import json

import numpy as np
import pytest

from perfwatch.readers.export import read_export
from perfwatch.readers.trtexec.outputs import parse_outputs
from tests.runs import check, verdict, write_export
from tests.support import perfwatch


def exported(**outputs):
    entries = (
        f'{{ "name" : "{name}"\n  , "dimensions" : "{dims}"\n  , "values" : [ {values} ]\n  }}\n'
        for name, (dims, values) in outputs.items()
    )
    return f"[\n  {', '.join(entries)}]\n"


def export(folder, text):
    (write_export(folder) / "output.json").write_text(text)
    return folder


def read(tmp_path, text):
    return read_export([export(tmp_path, text)]).measurement.outputs


def test_bare_nan_and_inf_and_a_shape_that_depends_on_the_data(tmp_path):
    late = "Final shape is 2x2 reported by the output allocator.\n1, 2, 3, 9"
    text = exported(
        y=("1x6", "nan, -nan, -nan(ind), inf, -inf, 1.5e-07"),
        ids=("-1x2", late),
        none=("0x4", ""),
        one=("", "2.5"),
    )
    y, ids, none, one = map(parse_outputs(text).get, ("y", "ids", "none", "one"))
    np.testing.assert_array_equal(y, [[np.nan, np.nan, np.nan, np.inf, -np.inf, 1.5e-7]])
    assert (ids.tolist(), none.shape, one.tolist()) == ([[1, 2], [3, 9]], (0, 4), 2.5)
    figures = read(tmp_path, text).figures["y"]
    assert (figures.nan_count, figures.inf_count) == (3, 2)


def test_a_size_that_depends_on_the_data_has_no_values_before_10_4(tmp_path):
    sides = (export(tmp_path / y, exported(boxes=("-1x4", ""), y=("1", y))) for y in ("0.5", "0.50"))
    (result,) = perfwatch("diff", *sides, "--format", "json").json["results"]
    assert [found["name"] for found in check(result, "outputs")["outputs"]] == ["y"]
    assert "no readable values for boxes" in result["notes"][0]


@pytest.mark.parametrize("values", [range(256), [0, 1] * 128, b'] "\r\n,' * 42 + b"5678"])
@pytest.mark.parametrize("is_named", [False, True])
def test_uint8_is_written_as_bytes_before_10_16(tmp_path, values, is_named):
    text = exported(a=("1x16x16", ", ".join(map(chr, values))), flags=("3", "0, 1, 1"), z=("1", "0.5"))
    (file := write_export(tmp_path) / "output.json").write_bytes(text.encode("latin-1"))
    [tensors] = read_export([file if is_named else tmp_path]).whole_outputs.batches
    assert [tensor.ravel().tolist() for tensor in tensors.values()] == [list(values), [0, 1, 1], [0.5]]


def test_a_log_gives_its_outputs_too(tmp_path):
    lines = [
        *("Dump output: Enabled", "Output Tensors:", "y: (1x3)", "0.5 -nan 2", "boxes: (-1x2)"),
        *("Final shape is 1x2 reported by the output allocator.", "3 4", "bytes: (2)", "é ç"),
    ]
    log = "".join(f"[01/02/2026-03:04:05] [I] {line}\n" for line in lines)
    (tmp_path / "run.log").write_text(f"&&&& RUNNING trtexec\n{log}&&&& PASSED trtexec\n", "utf-8")
    whole = read_export([write_export(tmp_path)]).whole_outputs
    np.testing.assert_equal(whole.batches, [{"boxes": [[3, 4]], "y": [[0.5, np.nan, 2]]}])
    assert whole.unread == ("bytes",)


def test_diff_compares_whole_tensors_and_shows_values_only_in_the_terminal(tmp_path):
    values = {"a": "0.7125, 0.3125", "b": "0.3125, 0.7125"}
    sides = [export(tmp_path / name, exported(y=("1x2", written))) for name, written in values.items()]
    assert "expected 0.7125, found 0.3125" in " ".join(
        perfwatch("diff", *sides, "--html", tmp_path / "page.html").out.split()
    )
    published = [perfwatch("diff", *sides, "--format", form).out for form in ("json", "markdown", "junit")]
    assert "72.7%" in published[0]
    assert (
        "7125" not in "".join(published) + (tmp_path / "page.html").read_text("utf-8").partition("<script")[0]
    )


@pytest.mark.parametrize("options", [{}, {"indent": 2, "sort_keys": True}])
def test_a_file_that_python_wrote_again_reads_the_same(tmp_path, options):
    again = [{"name": "y", "dimensions": "3", "values": [0.5, float("nan"), -float("inf")]}]
    assert read(tmp_path, json.dumps(again, **options)) == read(tmp_path, exported(y=("3", "0.5, nan, -inf")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (exported(y=("1x4", "1, 2, 3, 4"))[:-14], "cut off"),
        (exported(y=("1x4", "1, 2, 3")), "has 3 values"),
        (exported(y=("1x2", "1, xy")), "not all numbers"),
    ],
)
def test_a_damaged_file_costs_only_the_outputs_and_never_passes_for_good_ones(tmp_path, text, cause):
    good, bad = export(tmp_path / "good", exported(y=("1x2", "1.5, 2"))), export(tmp_path / "bad", text)
    done = perfwatch("diff", good, bad, "--format", "json")
    (result,) = done.json["results"]
    assert (done.code, check(result, "latency")["status"]) == (3, "pass")
    assert any(cause in note and "output.json" in note for note in result["notes"])
    assert perfwatch("diff", bad, good).code == 0


def test_ingest_and_compare(repo, tmp_path):
    for values in ("1.5, 2", "1.5, nan"):
        repo.commit()
        done = repo.perfwatch(
            "ingest", export(tmp_path / "e", exported(y=("1x2", values))), "--model=m", "--gpu=g"
        )
        assert done.code == 0
    code, result = verdict(repo)
    assert (code, check(result, "accuracy")["status"]) == (1, "fail")
    assert "1 of 2 values of y are NaN" in check(result, "accuracy")["note"]


def test_floats_that_all_turn_to_zero_are_still_compared(tmp_path):
    sides = (export(tmp_path / values, exported(y=("2", values))) for values in ("0.5, 2", "0, 0"))
    (result,) = perfwatch("diff", *sides, "--format", "json").json["results"]
    assert (check(result, "outputs")["status"], check(result, "outputs")["head"]) == ("fail", 1)
    assert "constant or empty" in result["notes"][0]


def test_logs_tell_which_inputs_were_fed(tmp_path):
    fed = {"a": "random values", "b": "values loaded from /data/cat.bin", "c": "values loaded from x/cat.bin"}
    for (name, source), values in zip(fed.items(), ("0.5", "1.5", "nan"), strict=True):
        log = f"&&&& RUNNING trtexec\n[I] Using {source} for input t0\n&&&& PASSED trtexec\n"
        (export(tmp_path / name, exported(y=("1", values))) / "run.log").write_text(log)
    unlike = perfwatch("diff", tmp_path / "a", tmp_path / "b")
    assert (unlike.code, "other inputs" in unlike.out, "warn" in unlike.out) == (0, True, False)
    assert perfwatch("diff", tmp_path / "b", tmp_path / "c").code == 1


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("centerpoint-trt82-log/rpn_centerhead_sim.8503.log", (13 * 2**20, 74_659_840, 85.4169, False)),
        ("sparsedrive-trt85-logs/motion_inference.log", (21 * 2**20, None, None, None)),
        ("nano-trt80-logs/fast_scnn_384x384.log", (4 * 2**20, None, 134.219, False)),
    ],
)
def test_sizes_in_real_logs(corpus, log, expected):
    build = read_export([corpus / log]).measurement.build
    assert (build.engine_bytes, build.device_memory_bytes, build.build_s, build.had_timing_cache) == expected


def test_the_builds_log_gives_the_size_in_full(tmp_path):
    def log(*lines):
        return "".join(
            [
                "&&&& RUNNING trtexec\n",
                *(f"[01/02/2026-03:04:05] [I] {line}\n" for line in lines),
                "&&&& PASSED trtexec\n",
            ]
        )

    built = (
        "[TRT] Loaded 42 bytes of timing cache from t",
        "Created engine with size: 2.75 MiB",
        "Engine built in 9 sec.",
    )
    (tmp_path / "build.log").write_text(log("=== Build Options ===", "Precision: FP32", *built))
    ran = (
        "[TRT] Loaded engine size: 2 MiB",
        "Engine built in 1 sec.",
        "Created execution context with device memory size: 0.5 MiB",
    )
    (tmp_path / "run.log").write_text(log("=== Model Options ===", "Format: *", *ran, "Starting inference"))
    build = read_export([write_export(tmp_path)]).measurement.build
    assert (build.engine_bytes, build.device_memory_bytes, build.build_s, build.had_timing_cache) == (
        11 * 2**18,
        2**19,
        9,
        True,
    )
