"""Put all the stand-ins into a process. Each version of the bindings needs its own."""

import json
import os
import sys
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from unittest import mock

from tests.runners.standins import world

VARIABLE = "PERFWATCH_TESTS_MACHINE"


def install(bindings, libraries, described=None):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from tests.runners.standins import cuda, nvml, tensorrt

    tensorrt.install(bindings, libraries)
    cuda.install()
    nvml.install()
    world.enter(world.World(**described or {}))
    _hurry()
    _use_the_pretended_clock(cuda.gpu)


def install_from_environment():
    install(*json.loads(os.environ[VARIABLE]))


def _hurry():
    from perfwatch.runners.machine import health

    health.PAUSE_S, health.SETTLE_S, health.SAMPLE_PERIOD_S = 0, 0.02, 0.01


def _use_the_pretended_clock(gpu):
    from perfwatch.runners.trt import cuda

    cuda.perf_counter_ns = lambda: gpu.host_ms * 1e6


def perform(task_name, argument, machine):
    """A task's results, the steps that it told of, and the machine afterwards."""
    from perfwatch.runners.child import pairing, tasks
    from tests.runners.models import Steps

    world.enter(machine)
    steps = Steps()
    task = getattr(pairing if task_name == "time_pair" else tasks, task_name)
    return list(task(argument, steps)), list(steps), world.current


def lines_run(jobs_and_machines, files):
    """The lines of `files` that measuring these jobs runs, as (file, line)."""
    lines = set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in files:
            return None
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    with _fresh_modules():
        sys.settrace(trace)
        try:
            for job, machine in jobs_and_machines:
                perform("measure", job, machine)
        finally:
            sys.settrace(None)
    return lines


def with_mistake(job, right, wrong):
    """Measure with a mistake planted in the backend's source. Gives the error's name, if there is one."""
    get_data, planted = SourceFileLoader.get_data, []

    def get_code(loader, name):
        source = get_data(loader, loader.path).decode()
        if name.startswith("perfwatch.runners.") and right in source:
            planted.append(name)
            source = source.replace(right, wrong)
        return compile(source, loader.path, "exec")

    with mock.patch.object(SourceFileLoader, "get_code", get_code), _fresh_modules():
        try:
            perform("measure", job, world.World())
        except Exception as error:
            return planted and type(error).__name__
    return None


@contextmanager
def _fresh_modules():
    """The backend's modules are imported anew inside, and the former ones return after."""

    def take_out():
        names = ("perfwatch.runners.trt.", "perfwatch.runners.machine.nvml", "perfwatch.runners.child.bench")
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(names)}

    former = take_out()
    try:
        yield
    finally:
        take_out()
        sys.modules.update(former)
