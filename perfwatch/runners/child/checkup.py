"""What is asked of the machine in a child process, where a broken library can crash or hang at no cost."""

from collections.abc import Iterator

from perfwatch.errors import UnavailableError
from perfwatch.runners.advice import install_advice
from perfwatch.runners.protocol import Job, Reporter


def device_name(job: Job, reporter: Reporter) -> Iterator[str]:
    from perfwatch.runners.backends import open_runner

    yield open_runner(job, reporter).platform.device.name or ""


def driver(job: Job, reporter: Reporter) -> Iterator[str]:
    from importlib.util import find_spec

    from perfwatch.runners.machine.nvml import driver_version

    if find_spec("pynvml") is None:
        raise UnavailableError(f"nvidia-ml-py is missing, so health is not watched. {install_advice('gpu')}")
    version = driver_version()
    if version is None:
        raise UnavailableError(
            "NVML does not answer, so health is not watched. On a Jetson that is usual. "
            "Elsewhere install NVIDIA's driver, and check it with nvidia-smi."
        )
    yield version


def gpu(job: Job, reporter: Reporter) -> Iterator[str]:
    from perfwatch.runners.trt.cuda import describe_device

    found = describe_device(job.machine.device)
    yield f"{found.name}, {found.sms} SMs, {found.memory_mib:,} MiB, CUDA {found.cuda_version}"


def tensorrt(job: Job, reporter: Reporter) -> Iterator[str]:
    from perfwatch.runners.machine.lock import probe_turn
    from perfwatch.runners.trt.cuda import describe_device, use_device
    from perfwatch.runners.trt.library import library

    lib = library()
    try:
        describe_device(job.machine.device)
    except UnavailableError:
        yield f"{lib.version}, not tried for lack of a GPU"
        return
    with probe_turn(job, reporter):
        use_device(job.machine.device)
        lib.builder()
    yield lib.version


def trtexec(job: Job, reporter: Reporter) -> Iterator[str]:
    import shlex

    from perfwatch.runners.trtexec.program import Trtexec
    from perfwatch.runners.trtexec.runner import probe

    program = Trtexec(job.machine, job.folder)
    device = probe(program, job, reporter).device
    yield f"{program.version} on {device.name}: {shlex.join(program.command)}"


def onnxruntime(job: Job, reporter: Reporter) -> Iterator[str]:
    from perfwatch.runners.ort.runner import OnnxRuntimeRunner

    platform = OnnxRuntimeRunner(job, reporter).platform
    yield f"{platform.tools['onnxruntime']} on {platform.device.name}"


# By the names in a backend's `needs`.
CHECKS = {"GPU": gpu, "TensorRT": tensorrt, "trtexec": trtexec, "ONNX Runtime": onnxruntime}
