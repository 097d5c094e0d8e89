"""The code that a setup brings along: its plugins, the libraries that they link, and its trtexec."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from perfwatch.runners.build.source import check_file, hash_files
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest
from perfwatch.runs.setup import PLUGIN_LIBRARIES, PLUGINS, TRTEXEC

PLUGIN_FLAGS = ("--plugins", "--staticPlugins", "--dynamicPlugins", "--setPluginsToSerialize")
_ORDER = "plugins.json"
# `libm.so.6 => /lib/libm.so.6 (0x7f…)`, or a path alone where that is how it was linked.
_LINKED = re.compile(r"^\s*(?:(\S.*?) => )?(\S.*?) \(0x[0-9a-f]+\)$", re.MULTILINE)
# The system's runtime differs from runner to runner, and the tools' versions stand for the rest.
_OF_THE_MACHINE = re.compile(
    r"(ld-linux.*|linux-(vdso|gate)|lib(c|m|mvec|dl|pthread|rt|util|resolv|stdc\+\+|gcc_s|cuda|nvidia-.*"
    r"|nvinfer|nvinfer_(plugin|lean|dispatch|vc_plugin)|nvonnxparser))\.so"
)
# Gigabytes, whose files' names hold their whole versions. They are neither read nor copied.
_OF_THE_TOOLKIT = re.compile(r"lib(cu(dart|blas|dnn|fft|rand|solver|sparse|tensor)|npp|nccl|nvrtc|nvJitLink)")


class Plugins(NamedTuple):
    named: tuple[Path, ...] = ()  # in the settings, and then in `trtexec_args`
    libraries: dict[str, Path] = {}  # that those link, or that a bare name finds; by the name asked for
    toolkit: tuple[str, ...] = ()

    @property
    def parts(self) -> dict[str, str]:
        parts = {PLUGINS: hash_files(self.named)} if self.named else {}
        if self.named or self.libraries:
            hashes = {name: hash_files([path]) for name, path in self.libraries.items()}
            parts[PLUGIN_LIBRARIES] = digest((hashes, self.toolkit))
        return parts


def files_named_by(job: Job, *flags: str) -> list[Path]:
    """Files in `trtexec_args`. One that is not here may be the system's, or inside a container."""
    return [path for value in _values_of(job, flags) if os.path.isfile(path := job.path(value))]


def _values_of(job: Job, flags: tuple[str, ...]) -> list[str]:
    pairs = (argument.partition("=") for argument in job.model.trtexec_args)
    return [value for flag, _, value in pairs if flag in flags]


def find_plugins(job: Job) -> Plugins:
    if "plugins" not in job.backend.honours:
        return Plugins()
    named = (*map(check_file, job.plugin_paths), *files_named_by(job, *PLUGIN_FLAGS))
    bare_names = [value for value in _values_of(job, PLUGIN_FLAGS) if os.sep not in value]
    libraries, toolkit = {}, set()
    for name, path in linked_libraries(job, named, bare_names):
        is_own = job.holds(path)
        if _OF_THE_TOOLKIT.match(name) and not is_own:
            toolkit.add(path.resolve().name)
        elif is_own or name in bare_names or not _OF_THE_MACHINE.match(name):
            libraries[name] = path
    return Plugins(named, libraries, tuple(sorted(toolkit)))


def linked_libraries(
    job: Job, files: tuple[Path, ...], bare_names: Sequence[str] = ()
) -> Iterator[tuple[str, Path]]:
    """Asks the dynamic loader, which runs none of their code to answer."""
    if sys.platform != "linux" or not (ldd := shutil.which("ldd")):
        return
    environment = job.environment()
    environment.pop("LD_PRELOAD", None)
    questions: list[tuple[list[str], dict[str, str]]] = [([ldd, str(file)], {}) for file in files]
    if bare_names:
        questions.append((["true"], {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": " ".join(bare_names)}))
    for command, variables in questions:
        answer = subprocess.run(command, cwd=job.folder, env=environment | variables, capture_output=True)
        for name, found in _LINKED.findall(os.fsdecode(answer.stdout)):
            if (path := job.folder / found).is_file():
                yield Path(name or found).name, path


def own_parts(job: Job, plugins: Plugins) -> dict[str, str]:
    """Of its setup: those that its files decide, beside the model."""
    if "trtexec" not in job.backend.honours:
        return plugins.parts
    from perfwatch.runners.trtexec.program import find_trtexec, written_words

    words = written_words(job.machine, job.folder)
    files = [*find_trtexec(job.machine, job.folder)[:1], *words[1:]] if words else []
    paths = [job.path(file) for file in files]
    command = [
        hash_files([path]) if os.path.isfile(path) and job.holds(path) else word
        for word, path in zip(words, paths, strict=True)
    ]
    return plugins.parts | {TRTEXEC: digest(command)}


def keep_plugins(job: Job, plugins: Plugins, folder: Path) -> None:
    """Side by side, so that they find each other. Two files of one name cannot be kept."""
    files = [*((path.name, path) for path in plugins.named), *plugins.libraries.items()]
    by_name = {name: path.resolve() for name, path in files}
    if not files or any(by_name[name] != path.resolve() for name, path in files):
        return
    folder.mkdir(parents=True)
    for name, path in by_name.items():
        shutil.copy(path, folder / name)
    (folder / _ORDER).write_bytes(msgspec.json.encode([path.name for path in job.plugin_paths]))


def with_kept_plugins(job: Job, folder: Path) -> Job:
    """The job, loading what `keep_plugins` left in that folder."""
    if not (folder / _ORDER).is_file():
        return job

    def kept(argument: str) -> str:
        flag, _, value = argument.partition("=")
        copy = folder / Path(value).name
        return f"{flag}={copy}" if flag in PLUGIN_FLAGS and os.sep in value and copy.is_file() else argument

    names = msgspec.json.decode((folder / _ORDER).read_bytes(), type=list[str])
    model = replace(
        job.model,
        plugins=[str(folder / name) for name in names],
        trtexec_args=list(map(kept, job.model.trtexec_args)),
    )
    search_path = os.pathsep.join(filter(None, (str(folder), job.environment().get("LD_LIBRARY_PATH"))))
    return replace(job, model=model, variables={**job.variables, "LD_LIBRARY_PATH": search_path})
