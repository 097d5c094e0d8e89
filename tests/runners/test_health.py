"""Machine health, through the real pynvml over a stand-in driver."""

import itertools
import os
import threading

import pynvml
import pytest

from perfwatch.engine.measurement import Device, Health
from perfwatch.runners.machine import health
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu, Sample
from perfwatch.runners.protocol import Platform
from tests.runners import models
from tests.runners.models import Steps, job_for
from tests.runners.standins import nvml, world
from tests.runners.standins.world import UUID, World

PLATFORM = Platform(Device(name=World.gpu), {}, (), uuid=UUID, pci_bus_id="0000:3B:00.0", product=World.gpu)


@pytest.fixture
def watch(monkeypatch):
    nvml.install(monkeypatch.setattr)
    for name, seconds in {"PAUSE_S": 0, "SETTLE_S": 0.02, "SAMPLE_PERIOD_S": 0.01}.items():
        monkeypatch.setattr(health, name, seconds)

    def work():
        world.current.launches += 1
        return world.current.launches

    def run(platform=PLATFORM, tolerated=(), **described):
        world.enter(World(**described))
        monitor = health.Monitor(Gpu.find(platform), Steps(), tolerated=tolerated)
        world.current.has_context = True
        return monitor.undisturbed(work)

    return run


def test_a_quiet_gpu_is_timed_once_and_its_state_is_kept(watch):
    readings = {"sm_clock_mhz": 1395, "max_sm_clock_mhz": 1410, "memory_clock_mhz": 1512, "temperature_c": 61}
    assert watch() == (
        1,
        Health(readings=readings | {"throttling": "none", "other_processes": 0, "attempts": 1}),
    )


@pytest.mark.parametrize("passing", [{"throttle_bits": [0x40, 0]}, {"others_load": [90, 0]}])
def test_a_passing_disturbance_is_timed_again(watch, passing):
    attempt, state = watch(**passing)
    assert (attempt, state.disturbances) == (2, ())


@pytest.mark.parametrize(
    ("described", "phrase"),
    [
        ({"throttle_bits": [0x20]}, "the GPU was held back by software thermal throttling"),
        ({"throttle_bits": [0x80], "nvml_lacks": ["nvmlDeviceGetCurrentClocksEventReasons"]}, "power brake"),
        ({"others_load": [80]}, "other processes kept the GPU 80% busy"),  # hidden in another container
        ({"newcomer": True}, "another process started on the GPU"),
        ({"mig": "uuid", "other_pids": [9]}, "another process was on the GPU"),
    ],
)
def test_a_lasting_disturbance_is_marked(watch, described, phrase):
    attempt, state = watch(**described)
    assert attempt == 3
    [disturbance] = state.disturbances
    assert phrase in disturbance


@pytest.mark.parametrize(
    ("described", "reading", "value"),
    [
        ({"throttle_bits": [0x04]}, "throttling", "the power cap"),
        ({"other_pids": [9, 10]}, "other_processes", 2),
        ({"other_pids": [1], "own_pid": 1}, "other_processes", 1),  # a sandbox gives all the same id
        ({"mig": "parent", "other_pids": [9], "others_load": [100]}, "other_processes", None),
        (
            {"nvml_lacks": ["nvmlDeviceGetTemperature", "nvmlDeviceGetUtilizationRates"]},
            "temperature_c",
            None,
        ),
    ],
)
def test_what_disturbs_nothing_is_only_recorded(watch, described, reading, value):
    attempt, state = watch(**described)
    assert (attempt, state.disturbances, state.readings.get(reading)) == (1, (), value)


def test_what_an_idle_gpu_reports_is_left_out(watch, monkeypatch):
    """Between trtexec's rounds the GPU rests, and some then report thermal throttling although cold."""
    samples = [Sample(210, 405, 40, 0x25, [])] * 2 + [Sample(1395, 1512, 61, 0, [])]
    turns, seen_all = itertools.cycle(samples), threading.Event()

    def sample(gpu):
        if (one := next(turns)) is samples[-1]:
            seen_all.set()
        return one

    watch()
    monkeypatch.setattr(Gpu, "sample", sample)
    _, state = health.Monitor(Gpu.find(PLATFORM), Steps()).undisturbed(lambda: seen_all.wait(30))
    assert (state.disturbances, state.readings["attempts"], state.readings["sm_clock_mhz"]) == ((), 1, 1395)


def test_one_sample_of_throttling_is_only_recorded(watch, monkeypatch):
    bits = itertools.chain([0x08], itertools.repeat(0))
    monkeypatch.setattr(Gpu, "sample", lambda gpu: Sample(1395, 1512, 61, next(bits), []))
    attempt, state = watch()
    assert (attempt, state.disturbances, state.readings["throttling"]) == (1, (), "a hardware slowdown")


def test_what_the_settings_tolerate_is_only_recorded(watch):
    both = {"throttle_bits": [0x20], "others_load": [30]}
    assert watch(tolerated=["throttling"], **both)[1].disturbances == (
        "other processes kept the GPU 30% busy",
    )
    attempt, state = watch(tolerated=["throttling", "other_processes"], **both)
    assert (attempt, state.disturbances, "30% busy" in state.readings["tolerated"]) == (1, (), True)


def test_a_pynvml_from_before_the_event_reasons(watch, monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons")
    assert watch(throttle_bits=[0x80])[1].disturbances == ("the GPU was held back by the power brake",)


def test_without_nvml_the_rest_works(watch):
    assert watch(nvml=False) == (1, Health())


def test_another_gpus_health_is_never_taken_for_ours(watch):
    assert watch(PLATFORM._replace(uuid="GPU-elsewhere", pci_bus_id=None))[1] == Health()
    by_name = PLATFORM._replace(uuid=None, pci_bus_id=None)
    assert watch(by_name)[1].readings["temperature_c"] == 61
    assert watch(by_name, gpu="NVIDIA L4")[1] == Health()


def test_a_mig_instance_is_not_its_whole_gpu(machines, tmp_path):
    job = job_for(tmp_path, models.convolutions())
    assert machines.measure(job, mig="parent")[0][0].device.name == "NVIDIA A100 80GB PCIe MIG 108 SMs"
    named = "NVIDIA A100 80GB PCIe MIG 1g.10gb"
    assert machines.measure(job, mig="uuid", gpu=named)[0][0].device.name == named


def test_two_jobs_on_one_gpu_take_turns_whatever_their_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    monkeypatch.setenv("GITHUB_REPOSITORY", "acme/vision")
    events, is_waiting = [], threading.Event()
    told = Steps()
    messages = []
    told.append = lambda message: (messages.append(message), is_waiting.set())

    def second_job():
        with device_turn(job_for(tmp_path / "second"), PLATFORM, None, told):
            events.append("second begins")

    second = threading.Thread(target=second_job)
    with device_turn(job_for(tmp_path / "first"), PLATFORM, None, Steps()):
        with device_turn(job_for(tmp_path / "first"), PLATFORM._replace(uuid="GPU-other"), None, Steps()):
            events.append("another GPU is free")
        second.start()
        assert is_waiting.wait(30)
        events.append("first ends")
    second.join()
    assert events == ["another GPU is free", "first ends", "second begins"]
    assert f"process {os.getpid()} on" in messages[0]
    assert messages[0].endswith("acme/vision/actions/runs/77")
