"""What a job's earlier steps put around a program: native tools, their libraries, and variables.

Both sides of a pair get today's, so a pair is silent on a change in these.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from perfwatch.runners.build.plugins import linked_libraries
from perfwatch.runners.command.data_files import own_code, root_of, string_literals
from perfwatch.runners.command.file_kinds import CACHED
from perfwatch.runners.command.outside import named_files, words_of
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_SYSTEM_LIBRARY = re.compile(r"^(/usr)?/lib(64)?/(?!python).*\.so[\d.]*$")
# These get security updates all the time, and do none of an inference's work. The driver has its version.
_OF_ANY_SYSTEM = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|pthread|rt|util|resolv|nss_\w+|stdc\+\+|gcc_s|python[\d.]+|ssl|crypto|crypt"
    r"|expat|ffi|uuid|sqlite3|tinfo|readline|selinux|pcre2?-8|curl.*|gnutls|krb5.*|systemd|cuda|nvidia-.*))\.so"
)
_INSTALLED_LONG_AGO = re.compile(
    rf"^(/usr)?/(s?bin|lib\w*)/|/lib(64)?/python[\d.]+t?/|/python[\d.]*$|/{_OF_ANY_SYSTEM.pattern}"
    rf"|{CACHED.pattern}"
)
# Runtimes read these by themselves.
_TUNING = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|NUMEXPR|OPENCV|MALLOC|CUDA|CUDNN|CUBLAS|NCCL|(PY)?TORCH|TRT|ORT|XLA)_"
    r"|NVIDIA_TF32_OVERRIDE|PYTHON(OPTIMIZE|MALLOC|DEVMODE)"
)
_SECRET = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASS\w*|PIN)(_|$)")
# They differ from job to job.
_NO_SETTING = re.compile(
    r"(^|_)(CI|GITHUB|GITLAB|BUILDKITE|JENKINS|PERFWATCH|PYTEST|RUNNER|BUILD|JOB|RUN|ID|SHA|COMMIT|BRANCH|VERSION"
    r"|HOST(NAME)?|PORT|USER|VISIBLE|TERM|LANG)(_|$)"
)
_PICKS_A_MODEL = re.compile(
    r"(^|_)(MODEL|WEIGHTS|CHECKPOINT|CKPT|ENGINE)(_(VERSION|REVISION|ID|SHA|TAG|NAME|URL|URI|PATH|FILE))?$"
)
_PROGRAM_NAME = re.compile(r"[\w./+-]{1,200}")
_SETTINGS_VALUE = re.compile(r"[\w.,:=+-]{1,40}")


def native_files(job: Job) -> Iterator[Path]:
    """The executables that its commands or its code name, and the libraries that it or they load."""
    search_path = job.environment().get("PATH")
    words = {
        *words_of(shell_code(job, job.model.command)),
        *(text.partition(" ")[0] for text in string_literals(own_code(job))),
    }
    found = (
        shutil.which(job.folder / word if "/" in word else word, path=search_path)
        for word in words
        if _PROGRAM_NAME.fullmatch(word)
    )
    executables = {Path(file) for file in (*found, *named_files(job)) if file and os.access(file, os.X_OK)}
    libraries = {path for _, path in linked_libraries(job, tuple(filter(Path.is_file, executables)))}
    libraries.update(path for path in job.used_files if _SYSTEM_LIBRARY.match(str(path)))
    yield from executables
    yield from (path for path in libraries if not _OF_ANY_SYSTEM.match(path.name))


def built_outside(started: Iterable[Path]) -> list[Path]:
    """Of the native files that it ran, those that are neither the system's nor a Python's."""
    return sorted(path for path in started if not _INSTALLED_LONG_AGO.search(str(path.resolve())))


def named_variables(job: Job, command: str | None) -> set[str]:
    """Those that a command, or the project's code among the `used_files`, may read. They need not be set."""
    shell, python = shell_code(job, command), own_code(job)
    return {
        *re.findall(r"\b[A-Z][A-Z\d_]+\b", f"{shell}\n{python}"),
        *re.findall(r"\$[{(]?([a-z]\w*)", shell),
        *re.findall(r"""(?:environ|environ\.get|getenv)[\[(]\s*["'](\w+)""", python),
    }


def secret_values(job: Job) -> list[str]:
    """Of the variables that its code names. An address may hold a password."""
    named = named_variables(job, job.model.command)
    variables = job.environment().items()
    return [value for name, value in variables if name in named and (_SECRET.search(name) or "://" in value)]


def hash_variables(job: Job) -> str:
    """Of a program's and its `prepare`'s, where the value looks like a setting."""
    named = named_variables(job, job.model.command).union(job.prepare_variables)
    settings = {name: _as_setting(job, name, value) for name, value in _variables(job, named).items()}
    return digest({name: value for name, value in settings.items() if value})


def _as_setting(job: Job, name: str, value: str) -> str | None:
    root = (job.old_tree.checkout if job.old_tree else root_of(job)).resolve()
    if "/" in value and os.path.isfile(file := job.folder / value) and not _NO_SETTING.search(name):
        if not os.path.isabs(value):
            return value
        if file.resolve().is_relative_to(root):
            return str(file.resolve().relative_to(root))
    if _PICKS_A_MODEL.search(name):  # each job may have another folder, and each address another signature
        return os.path.basename(value.rstrip("/")) if os.path.isabs(value) else value.partition("?")[0]
    return value if _SETTINGS_VALUE.fullmatch(value) and not _NO_SETTING.search(name) else None


def hash_prepare_variables(job: Job, named: Collection[str]) -> str:
    """A path, an address or a version may pick the model, and one too many only costs a `prepare`."""
    variables = _variables(job, named).items()
    return digest({name: value for name, value in variables if name in named or not _NO_SETTING.search(name)})


def _variables(job: Job, named: Collection[str]) -> dict[str, str]:
    """Those named and those that tune a runtime, but no secret: a short one can be guessed from its hash."""
    prefixes = tuple(name for name in named if name.endswith("_"))  # as in f"MODEL_{option}"
    return {
        name: value
        for name, value in job.environment().items()
        if (name in named or name.startswith(prefixes) or _TUNING.match(name)) and not _SECRET.search(name)
    }


def shell_code(job: Job, command: str | None) -> str:
    """The command, and the project's shell scripts that it leads to."""
    texts, seen = [command or ""], set()
    for text in texts:
        for path in (job.folder / ("Makefile" if word == "make" else word) for word in words_of(text)):
            if path not in seen and os.path.isfile(path) and job.holds(path) and _is_shell_script(path):
                seen.add(path)
                texts.append(path.read_text(errors="replace"))
    return "\n".join(texts)


def _is_shell_script(path: Path) -> bool:
    if path.suffix in (".sh", ".bash") or path.name == "Makefile":
        return True
    with path.open("rb") as file:
        return bool(re.match(rb"#!.*sh\b", file.readline(200)))
