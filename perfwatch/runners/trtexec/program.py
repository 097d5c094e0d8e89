"""Find trtexec, learn its version and its GPU, and run it."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from glob import glob
from pathlib import Path

from perfwatch.errors import InputError, UnavailableError
from perfwatch.readers.trtexec.log import tensorrt_version
from perfwatch.readers.trtexec.log_lines import log_lines
from perfwatch.readers.trtexec.settings import device_of, first_number
from perfwatch.runners.advice import NO_MEMORY_ADVICE, NoBackendError, tells_of_no_memory
from perfwatch.runners.child.processes import describe_exit
from perfwatch.runners.protocol import Platform, RefusedEngineError
from perfwatch.settings.conflicts import Release, release_of
from perfwatch.settings.machine import MachineSettings

USUAL_FOLDERS = (
    "/usr/src/tensorrt/bin",
    "/opt/tensorrt/bin",
    "/usr/local/[Tt]ensor[Rr][Tt]*/bin",
    "/opt/TensorRT*/bin",
)
_LINES_SHOWN = 8
_CAUSE = re.compile(
    r"cuda failure|cannot find|assert|terminate called|what\(\)|error while loading", re.IGNORECASE
)


class RefusedTimingCacheError(UnavailableError):
    """Up to 10.0, timings that TensorRT refuses end the build."""


def written_words(machine: MachineSettings, folder: Path) -> list[str]:
    """Those of the `trtexec` setting."""
    written = machine.trtexec or []
    if not isinstance(written, str):
        return written
    try:
        return [written] if (folder / os.path.expanduser(written)).exists() else shlex.split(written)
    except ValueError as error:
        raise InputError(f"`trtexec` under [runner]: {error}. Write it as a list of words.") from error


def find_trtexec(machine: MachineSettings, folder: Path) -> list[str]:
    """The words that start it."""
    written = written_words(machine, folder)
    if not machine.trtexec:
        usual = [found for pattern in USUAL_FOLDERS for found in sorted(glob(pattern), reverse=True)]
        if found := shutil.which("trtexec") or shutil.which("trtexec", path=os.pathsep.join(usual)):
            return [os.path.abspath(found)]
        raise NoBackendError(
            "trtexec was not found on PATH or in TensorRT's usual folders; pip's TensorRT has none. "
            "Install it, or set `trtexec` under [runner] to a path or a container's command."
        )
    first = os.path.expanduser(written[0] if written else "")
    places = (folder / first, folder / first / "trtexec", first)
    if program := next(filter(None, map(shutil.which, map(str, places))), None):
        return [os.path.abspath(program), *written[1:]]
    raise UnavailableError(f"{first} is not a program. Correct `trtexec` under [runner].")


class Trtexec:
    def __init__(self, machine: MachineSettings, folder: Path) -> None:
        self.command, self._folder = find_trtexec(machine, folder), folder
        self._probed = ""

    @cached_property
    def version(self) -> str:
        """From the probe's banner where there is one, which saves a launch."""
        code, output = (0, self._probed) if tensorrt_version(self._probed) else self._call(["--help"])
        version = tensorrt_version(output)
        if version is None:
            raise UnavailableError(
                f"`trtexec --help` {describe_exit(code)} and named no TensorRT version. "
                "Check that it is trtexec, and that it finds its libraries.",
                f"{shlex.join(self.command)} --help\n{_reasons(output)}",
            )
        if release_of(version) < (8, 6):
            raise UnavailableError(f"trtexec 8.6 or later is needed, but this is {version}. Upgrade it.")
        return version

    @property
    def release(self) -> Release:
        return release_of(self.version)

    def output_of(self, arguments: Sequence[str], folder: Path | None = None) -> str:
        """However it ends. In another `folder`, relative paths still find their files."""
        return self._call(arguments, folder)[1]

    def _absolute(self, word: str) -> str:
        flag, equals, value = word.rpartition("=")
        is_path = value and os.path.isfile(self._folder / value)
        return f"{flag}{equals}{self._folder / value}" if is_path else word

    def _call(self, arguments: Sequence[str], folder: Path | None = None) -> tuple[int, str]:
        words = [*self.command, *arguments]
        finished = subprocess.run(
            list(map(self._absolute, words)) if folder else words,
            cwd=folder or self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return finished.returncode, finished.stdout.decode(errors="replace").replace("\r\n", "\n")

    def run(self, arguments: Sequence[str], purpose: str, log: Path | None = None) -> str:
        """Its output. Only exit code 0 together with PASSED counts."""
        code, output = self._call(arguments)
        if log:
            log.write_text(output, encoding="utf-8")
        if code or "&&&& PASSED" not in output or "&&&& FAILED" in output:
            fate = describe_exit(code) if code else "did not report PASSED"
            where = f"Its log is {log}." if log else "Check the model and its settings."
            reasons = _reasons(output)
            kind = UnavailableError
            if tells_of_no_memory(reasons):
                where = NO_MEMORY_ADVICE
            elif "Engine deserialization failed" in output:
                kind = RefusedEngineError
            elif "TimingCache creation failed" in output:
                kind = RefusedTimingCacheError
            raise kind(f"trtexec {self.version} {fate} while {purpose}. {where}", reasons)
        return output

    def platform(self, arguments: Sequence[str]) -> Platform:
        """trtexec describes its GPU before it opens an engine, so asking for one that is missing is quick."""
        _, output = self._call([*arguments, "--loadEngine=perfwatch-probe/no.engine"])
        self._probed = output
        version, found = self.version, sections(output)
        values = found.get("Device Information", {})
        dla_core = first_number(found.get("System Options", {}).get("DLACore"))
        device = device_of(values, None if dla_core is None else int(dla_core))
        # From 10.7 to 10.16 it asks for the GPU while it reads its arguments, before it prints them.
        if device is None and "Model Options" not in found and "cuda failure" not in output.lower():
            raise UnavailableError(
                f"trtexec {version} refuses its arguments. Correct them.", _reasons(output)
            )
        if device is None:
            raise NoBackendError(
                "trtexec found no GPU. Check the driver with nvidia-smi, CUDA_VISIBLE_DEVICES, "
                "and that a container was started with --gpus all.",
                _reasons(output),
            )
        return Platform(
            device=device,
            tools={"TensorRT": version},
            signature=("trtexec", version, str(device.name), values.get("SMs", "")),
            uuid=values.get("Selected Device UUID"),
            product=values["Selected Device"],
        )


def sections(output: str) -> dict[str, dict[str, str]]:
    """The `label: value` lines under each `=== Title ===`, up to the first other message."""
    found: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for text in (line.text.strip() for line in log_lines(output) if line.level == "I"):
        label, colon, value = text.partition(":")
        if text.startswith("=== ") and text.endswith(" ==="):
            current = found.setdefault(text[4:-4], {})
        elif colon and not text.startswith("[TRT]"):
            current[label] = value.strip()
        elif (not text and "Selected Device" in current) or text.startswith("Explanations"):
            current = {}
    return found


def _reasons(output: str) -> str:
    """The first errors, which are the cause of the rest; else how the output ends."""
    lines = [line for line in log_lines(output) if line.text.strip()]
    errors = [
        line.text
        for line in lines
        if line.level in ("E", "F") or (line.level != "W" and _CAUSE.search(line.text))
    ]
    shown = list(dict.fromkeys(errors))[:_LINES_SHOWN] or [line.text for line in lines[-_LINES_SHOWN:]]
    return "\n".join(text[:400] for text in shown)
