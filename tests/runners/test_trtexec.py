"""The trtexec backend against a stand-in that takes one version's flags and replays recordings."""

import shlex
import subprocess
import threading
from unittest.mock import ANY

import numpy as np
import pytest

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Device
from perfwatch.errors import InputError, UnavailableError
from perfwatch.runners.child import tasks
from perfwatch.runners.machine import health
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu
from perfwatch.runners.protocol import Platform
from perfwatch.runners.trtexec import program
from perfwatch.runners.trtexec.runner import TrtexecRunner
from perfwatch.settings.machine import MachineSettings
from tests.runners import models
from tests.runners.models import Steps, job_for
from tests.runners.standins import nvml, world


@pytest.fixture
def measure(tmp_path, trtexec, monkeypatch):
    nvml.install(monkeypatch.setattr)
    world.enter(world.World())

    def run(content=None, machine=None, **settings):
        job = job_for(
            tmp_path,
            content or models.like_resnet(),
            {"trtexec": trtexec.command, **(machine or {})},
            backend="trtexec",
            **settings,
        )
        return [result.measurement for result in tasks.measure(job, Steps())]

    return run


@pytest.mark.parametrize(("major", "version"), [(8, "8.6.1"), (10, "10.16.0"), (11, "11.1.0")])
def test_every_version_times_in_the_same_mode(measure, trtexec, major, version):
    trtexec.set(major, "qat")
    [measured] = measure()
    totals = derive(measured).totals
    assert (totals.layers, totals.reformat_count) == (37, 12)
    assert (totals.latency_ms, totals.layer_sum_ms) == pytest.approx((0.8826, 1.0957), abs=1e-4)
    assert measured.timing.throughput_qps == pytest.approx(1000 / 0.8826, rel=0.01)
    assert measured.mode == {"cuda_graph": "on", "spin_wait": "on", "data_transfers": "off"}
    assert measured.tools == {"TensorRT": version, "driver": nvml.DRIVER, "trtexec command": ANY}
    assert (measured.device.name, measured.shapes) == ("NVIDIA A100 80GB PCIe", "32x3x224x224")
    assert measured.build.device_memory_bytes == (None if major == 8 else 49 * 2**20)


@pytest.mark.parametrize(("major", "flag"), [(11, "--fp16"), (10, "--workspace=1"), (8, "--noCudaGraph")])
def test_the_stand_in_rejects_what_its_version_rejects(trtexec, major, flag):
    trtexec.set(major)
    finished = subprocess.run([*trtexec.command, flag], capture_output=True, text=True)
    assert (finished.returncode, "Unknown option" in finished.stderr) == (1, True)


@pytest.mark.parametrize("major", [8, 10, 11])
def test_the_mode_is_the_one_really_used(measure, trtexec, major):
    trtexec.set(major)
    assert measure(cuda_graph=False)[0].mode["cuda_graph"] == "off"
    trtexec.set(major, capturable=False)
    assert measure()[0].mode["cuda_graph"] == "off"


@pytest.mark.parametrize("major", [8, 10, 11])
def test_copies_and_streams(measure, trtexec, major):
    trtexec.set(major)
    [measured] = measure(data_transfers=True, inference_streams=4)
    assert (measured.mode["data_transfers"], measured.mode["inference_streams"]) == ("on", "4")
    assert measured.timing.host_median_ms >= measured.timing.median_ms
    assert measure()[0].timing.host_median_ms is None


def test_dump_profile_among_the_arguments_leaves_the_times(measure):
    assert measure(trtexec_args=["--dumpProfile"])[0].timing.median_ms == pytest.approx(0.8622, rel=0.01)


@pytest.mark.parametrize(("setup_ms", "asked"), [(0, {"100"}), (200, {"100", "300"})])
def test_a_warm_up_that_setting_up_used_up_is_lengthened(measure, trtexec, setup_ms, asked):
    trtexec.set(setup_ms=setup_ms)
    measure(machine={"warmup_s": 0.1})
    words = [word for call in trtexec.calls("--exportTimes") for word in call["words"]]
    warm_ups = [round(int(word[9:]), -1) for word in words if word.startswith("--warmUp=")]
    assert set(map(str, warm_ups)) == asked
    assert len(warm_ups) == len(asked)


def test_a_failed_profile_keeps_the_timing(measure, trtexec):
    trtexec.set(profile_error="Cuda Runtime (out of memory)")
    [measured] = measure()
    assert (derive(measured).layers, measured.shapes) == ((), "32x3x224x224")
    assert measured.timing.median_ms == pytest.approx(0.8622, rel=0.01)
    assert "out of memory" in measured.profile_failure


def probes_before_and_after_the_turn(job, calls):
    world.enter(world.World())
    told, is_waiting = Steps(), threading.Event()
    told.append = lambda message: is_waiting.set()
    second = threading.Thread(target=TrtexecRunner, args=(job, told))
    with device_turn(job, Platform(Device(), {}, (), uuid=world.UUID), None, Steps()):
        second.start()
        assert is_waiting.wait(30)
        before = calls.read_text().count("--loadEngine")
    second.join()
    return before, calls.read_text().count("--loadEngine")


def test_the_probe_waits_while_another_job_is_timed(machines, trtexec, tmp_path):
    job = job_for(tmp_path, machine={"trtexec": trtexec.command}, backend="trtexec")
    assert machines.call(10, probes_before_and_after_the_turn, job, trtexec._calls) == (0, 1)


def test_settings_become_flags(measure, trtexec, tmp_path):
    (tmp_path / "plugin.so").write_text("a plugin")
    [measured, _] = measure(
        models.like_resnet("batch"),
        shapes=[{"input.1": "32x3x224x224"}, {"input.1": "8x3x224x224"}],
        precision=["fp16", "bf16"],
        tf32=False,
        workspace_mib=1024,
        optimization_level=0,
        input_formats=["fp16:hwc8"],
        plugins=["plugin.so"],
        dla_core=0,
    )
    [build] = trtexec.calls("--onnx")
    assert set(build["words"]) >= {
        *("--fp16", "--bf16", "--noTF32", "--memPoolSize=workspace:1024", "--builderOptimizationLevel=0"),
        *("--inputIOFormats=fp16:hwc8", "--useDLACore=0", "--allowGPUFallback", "--skipInference"),
        *(
            "--minShapes=input.1:8x3x224x224",
            "--optShapes=input.1:32x3x224x224",
            "--maxShapes=input.1:32x3x224x224",
        ),
    }
    for call in trtexec.calls("--exportTimes"):
        assert {f"--staticPlugins={tmp_path / 'plugin.so'}", "--useDLACore=0"} <= set(call["words"])
    assert measured.device.name == "NVIDIA A100 80GB PCIe (DLA 0)"


@pytest.mark.parametrize(
    ("major", "settings", "message"),
    [
        (11, {"precision": "fp16"}, "11.1.0 has no fp16 flag"),
        (8, {"precision": "int4"}, "8.6.1 has no int4 flag"),
        (8, {"strongly_typed": True}, "no strong typing"),
        (11, {"input_formats": ["fp16:chw"]}, "the layout alone"),
        (8, {"input_formats": ["int64:chw"]}, "8.6.1 has no int64"),
        (8, {"output_formats": ["fp16:chw+hwc16"]}, "`output_formats`: trtexec 8.6.1 has no hwc16"),
        (10, {"input_formats": ["chw"]}, "TYPE:LAYOUT"),
        (10, {"trtexec_args": ["--saveEngine=x"]}, "passes --saveEngine to trtexec itself"),
        (10, {"trtexec_args": ["--shapes=x:1"]}, "Use the `shapes` settings"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(measure, trtexec, major, settings, message):
    trtexec.set(major)
    with pytest.raises(InputError, match=message):
        measure(**settings)


def test_extra_arguments_pass_through_and_replace_ours(measure, trtexec):
    [measured] = measure(trtexec_args=["--sparsity=enable", "--duration=7"])
    assert "--sparsity=enable" in trtexec.calls("--onnx")[0]["words"]
    durations = {
        word for call in trtexec.calls("--exportTimes") for word in call["words"] if "duration=" in word
    }
    assert durations == {"--duration=7"}
    assert measured.build.options == {"trtexec_args": "--sparsity=enable --duration=7"}


@pytest.mark.parametrize(("major", "dtype"), [(8, np.int32), (10, np.int64)])
def test_token_ids_are_valid_and_of_the_engines_width(measure, trtexec, major, dtype):
    trtexec.set(major)
    measure(models.embedding(), shapes={"ids": "1x4"})
    ids = np.frombuffer(bytes.fromhex(trtexec.calls("--exportTimes")[0]["inputs"]["ids"]), dtype)
    assert (len(ids), set(ids) <= set(range(5)), len(set(ids)) > 1) == (4, True, True)


@pytest.mark.parametrize("flag", ["--calib", "--dynamicPlugins", "--staticPlugins"])
def test_a_file_that_the_extra_arguments_name_counts_by_its_content(measure, trtexec, tmp_path, flag):
    def measured(content):
        (tmp_path / "file").write_text(content)
        return measure(trtexec_args=[f"{flag}=file"])[0]

    first, second = measured("old"), measured("new")
    assert len(trtexec.calls("--onnx")) == 2
    # A pair runs both engines on today's plugins, so the gate must know that those changed.
    assert (first.tools != second.tools) == ("Plugins" in flag)


def test_an_engine_and_timings_from_another_build_of_the_same_version_are_replaced(
    measure, trtexec, tmp_path
):
    trtexec.set(8, build_number=2)
    measure()
    next(tmp_path.glob("cache/timing/*")).write_text("of build 2")
    trtexec.set(8, build_number=6)
    measure()
    assert [call["cache"] for call in trtexec.calls("--onnx")] == [True, False]


def test_an_idle_process_that_came_during_the_build_disturbs_nothing(measure, monkeypatch):
    call, sample, sampled = program.Trtexec._call, Gpu.sample, threading.Event()

    def sample_and_tell(gpu):
        found = sample(gpu)
        sampled.set()
        return found

    def on_the_gpu(self, arguments):
        world.current.has_context = True
        answer = call(self, arguments)
        sampled.clear()
        assert "--exportTimes" not in " ".join(arguments) or sampled.wait(30)
        world.current.has_context = False
        if "--skipInference" in arguments:
            world.current.other_pids = [9]
        return answer

    monkeypatch.setattr(Gpu, "sample", sample_and_tell)
    monkeypatch.setattr(program.Trtexec, "_call", on_the_gpu)
    monkeypatch.setattr(health, "SAMPLE_PERIOD_S", 0.01)
    monkeypatch.setattr(health, "PAUSE_S", 0)
    [measured] = measure()
    assert (measured.health.disturbances, measured.health.readings["other_processes"]) == ((), 1)


def test_an_unchanged_model_is_not_rebuilt(measure, trtexec):
    measure()
    measure()
    measure(precision="fp16")
    assert [call["cache"] for call in trtexec.calls("--onnx")] == [False, True]


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        (
            {"build_error": "No importer for Unheard"},
            {},
            r"code 1 while building.*\nNo importer for Unheard$",
        ),
        ({"ending": "silent"}, {}, "did not report PASSED"),
        ({"ending": "exit 1"}, {}, "exited with code 1"),
        ({"gpu": None}, {}, r"found no GPU.*--backend onnxruntime.*\nCuda failure: no CUDA-capable"),
        ({"gpu": None, "major": 11}, {}, "found no GPU"),
        ({"major": 11}, {"trtexec_args": ["--best"]}, r"refuses its arguments.*\nUnknown option: --best"),
    ],
)
def test_only_exit_0_with_passed_counts(measure, trtexec, changes, settings, message):
    trtexec.set(**changes)
    with pytest.raises(UnavailableError, match=message):
        measure(**settings)


def test_a_real_logs_device_block(corpus):
    texts = (path.read_text() for path in (corpus / "mnist-trt10-rebuild" / "a").iterdir())
    device = program.sections(next(text for text in texts if "&&&& RUNNING" in text))["Device Information"]
    assert device["Selected Device"] == "NVIDIA RTX 6000 Ada Generation"
    assert device["Selected Device UUID"] == "GPU-6794f491-ac89-5cef-cdc5-a41123217fbd"
    assert "TensorRT version" not in device


def test_finding_the_program(tmp_path, monkeypatch):
    def executable(path):
        path.parent.mkdir(parents=True)
        path.write_text("#!/bin/sh\n")
        path.chmod(0o755)
        return str(path)

    def found(setting=None):
        return program.find_trtexec(MachineSettings(trtexec=setting), tmp_path)

    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(program, "USUAL_FOLDERS", [f"{tmp_path}/opt/TensorRT*/bin"])
    with pytest.raises(UnavailableError, match="trtexec was not found"):
        found()
    usual = executable(tmp_path / "opt/TensorRT-10.3/bin/trtexec")
    assert found() == [usual]
    on_path = executable(tmp_path / "path/trtexec")
    assert found() == [on_path]
    own = executable(tmp_path / "my tools/trtexec")
    assert found("my tools/trtexec") == found("my tools") == [own]
    assert found(f"{shlex.quote(own)} run --rm 'an image' trtexec") == [
        own,
        "run",
        "--rm",
        "an image",
        "trtexec",
    ]
    with pytest.raises(UnavailableError, match="absent is not a program"):
        found(["absent"])
    with pytest.raises(UnavailableError, match="named no TensorRT version"):
        _ = program.Trtexec(MachineSettings(), tmp_path).version
