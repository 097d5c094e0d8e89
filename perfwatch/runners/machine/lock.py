"""Jobs that share a device take turns."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from perfwatch.errors import UnavailableError
from perfwatch.runners.build.cache import make_folder
from perfwatch.runners.machine.nvml import Gpu
from perfwatch.runners.protocol import Job, Platform, Reporter
from perfwatch.runners.trt.cuda import describe_device
from perfwatch.runs.run import digest

_HOLDER_LENGTH = 400


def device_turn(
    job: Job, platform: Platform, gpu: Gpu | None, reporter: Reporter
) -> AbstractContextManager[None]:
    """Held for the build too, since the builder chooses kernels by timing them."""
    key = platform.uuid or (gpu and gpu.uuid()) or (platform.product, job.machine.device)
    return _turn(job, key, str(platform.device.name), platform.is_gpu, reporter)


def probe_turn(job: Job, reporter: Reporter) -> AbstractContextManager[None]:
    """For asking trtexec or TensorRT about the GPU, which puts a process on it that spoils a timing."""
    try:
        found = describe_device(job.machine.device)
    except UnavailableError:  # without cuda-bindings, only the probe can say which GPU it is
        return nullcontext()
    return _turn(job, found.uuid, found.name, True, reporter)


@contextmanager
def _turn(job: Job, key: object, device: str, is_gpu: bool, reporter: Reporter) -> Iterator[None]:
    name = f"perfwatch-{digest(key)}.lock"
    # Users of one machine share its temporary folder; containers share only a mounted cache.
    folders = [Path(tempfile.gettempdir()), job.cache_dir / "locks"] if is_gpu else [job.cache_dir / "locks"]
    with ExitStack() as held:
        for folder in folders:
            make_folder(folder)
            lock = FileLock(folder / name, mode=0o666)
            note = (folder / name).with_suffix(".holder")
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                with reporter.waiting(f"waiting for another job on {device}{_holder(note)}"):
                    held.enter_context(lock.acquire(poll_interval=0.2))
            except PermissionError:
                reporter.say(f"going on without {folder / name}, which belongs to another user")
                continue
            held.enter_context(_signed(note, job))
        yield


@contextmanager
def _signed(note: Path, job: Job) -> Iterator[None]:
    """Tell those who wait who has the device. The lock works without it."""
    who = f"{job.name}, process {os.getpid()} on {socket.gethostname()}, since {time.strftime('%H:%M:%S %Z')}"
    with suppress(OSError):
        note.unlink(missing_ok=True)
        with note.open("x", encoding="utf-8") as file:
            file.write(" ".join(filter(None, (who, _ci_address()))))
    try:
        yield
    finally:
        with suppress(OSError):
            note.unlink()


def _ci_address() -> str | None:
    env = os.environ
    if run := env.get("GITHUB_RUN_ID"):
        return f"{env.get('GITHUB_SERVER_URL')}/{env.get('GITHUB_REPOSITORY')}/actions/runs/{run}"
    return env.get("CI_JOB_URL") or env.get("BUILD_URL")  # GitLab, Jenkins


def _holder(note: Path) -> str:
    """On a line of its own, which only the log shows: it may be another project's job."""
    try:
        return ":\n" + note.read_text(encoding="utf-8", errors="replace")[:_HOLDER_LENGTH]
    except OSError:
        return ""
