"""Build and profile with trtexec into the files that TREx's `process` wrote."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from perfwatch.readers.trtexec.settings import first_number
from perfwatch.runners.machine.lock import device_turn
from perfwatch.runners.machine.nvml import Gpu
from perfwatch.runners.protocol import Job, Reporter
from perfwatch.runners.trtexec import flags
from perfwatch.runners.trtexec.program import Trtexec, sections
from perfwatch.runners.trtexec.runner import probe

_SECTIONS = {
    "build": ("Model Options", "Build Options", "Device Information"),
    "profile": ("Performance summary", "Inference Options", "Device Information"),
}
_NUMBERS = re.compile(
    r"Throughput|Total .*ime|Compute Capability|SMs|Memory Bus Width|(Compute|Memory) Clock Rate"
)


class Order(NamedTuple):
    job: Job
    engine: Path
    steps: tuple[str, ...]  # of "build" and "profile"
    print_only: bool = False


def beside(engine: Path, suffix: str) -> Path:
    return engine.with_name(f"{engine.name}.{suffix}")


def write_files(order: Order, reporter: Reporter) -> Iterator[str]:
    """Gives each command line; with `print_only`, that is all it does."""
    job, engine, steps, print_only = order
    program = Trtexec(job.machine, job.folder)
    arguments = {step: flags.with_extras(job, _flags(step, program, job, engine)) for step in steps}
    yield from (shlex.join([*program.command, *words]) for words in arguments.values())
    if print_only:
        return
    platform = probe(program, job, reporter)
    gpu = Gpu.find(platform)
    with device_turn(job, platform, gpu, reporter):
        for step, words in arguments.items():
            # What an earlier engine left would be taken for this one's.
            stale = ["profile.json", "timing.json", "profile.log", "profile.metadata.json", "graph.json.svg"]
            if step == "build":
                stale += ["graph.json", "build.metadata.json"]
            for suffix in stale:
                beside(engine, suffix).unlink(missing_ok=True)
            purpose = "building" if step == "build" else "profiling"
            reporter.say(f"{purpose} on {platform.device.name}")
            output = program.run(words, purpose, log=beside(engine, f"{step}.log"))
            beside(engine, f"{step}.metadata.json").write_text(_metadata(step, output), encoding="utf-8")


def _flags(step: str, program: Trtexec, job: Job, engine: Path) -> list[str]:
    layer_info = f"--exportLayerInfo={beside(engine, 'graph.json')}"
    if step == "build":
        return [
            *flags.build_flags(program, job, {}, engine, engine.with_name("timing.cache")),
            layer_info,
            "--verbose",
        ]
    exports = [
        f"--exportTimes={beside(engine, 'timing.json')}",
        f"--exportProfile={beside(engine, 'profile.json')}",
    ]
    return [*flags.timing_flags(program, job, engine), layer_info, *exports]


def _metadata(step: str, output: str) -> str:
    found = sections(output)
    document = {
        title.lower().replace(" ", "_"): {
            label: _value(label, text) for label, text in found.get(title, {}).items()
        }
        for title in _SECTIONS[step]
    }
    return json.dumps(document, ensure_ascii=False, indent=4)


def _value(label: str, text: str) -> object:
    if text.startswith("min = "):
        return [float(number) for number in re.findall(r"= (\S+) ms", text)]
    return first_number(text) if _NUMBERS.fullmatch(label) else text
