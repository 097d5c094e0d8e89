"""The action's first step: give perfwatch an environment of its own that still sees the runner's packages.

It runs as a script under the runner's Python, so it imports nothing but the standard library.
"""

import ctypes
import hashlib
import json
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    print("::error title=perfwatch::perfwatch needs Python 3.10 or later. Name one in the input `python`.")
    sys.exit(3)

from importlib import metadata, util

SOURCE = Path(__file__).resolve().parents[2]
_UNUSED_FOR_S = 30 * 24 * 3600
_SCRIPTS = "Scripts" if os.name == "nt" else "bin"
# With these, pip would install somewhere else, or take the runner's packages for the environment's.
_MISLEADING = ("PIP_PREFIX", "PIP_ROOT", "PIP_TARGET", "PIP_USER", "PIP_PYTHON", "PYTHONPATH")
# NVIDIA's PyTorch images pin their own packages here, which our environment leaves as they are.
_IMAGE_CONSTRAINTS = "/etc/pip/constraint.txt"
_CUDA_EXTRAS = frozenset({"gpu", "tensorrt"})
_FIND_SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
_IMPORT_ALL = "import duckdb, perfwatch.cli.action"


class InstallError(Exception):
    """Says what went wrong, and what to do."""


def choose_extras(inputs: dict[str, str]) -> list[str]:
    """Without a TOML parser, which Python 3.10 lacks. An extra too many does no harm."""
    if inputs["extras"]:
        return sorted(set(re.split(r"[\s,]+", inputs["extras"])) - {""})
    config = Path(inputs["config"] or "perfwatch.toml")
    raw = config.read_bytes() if config.is_file() else b""
    settings = re.sub(r"(?m)^\s*#.*", "", raw.decode(json.detect_encoding(raw), "replace"))
    measures = inputs["mode"] != "gather" and not inputs["ingest"]
    wanted = {
        "cpu": measures
        and re.search(r"""["']onnxruntime["']|(?m:^[^#\n]*reference *= *(true|.*\.onnx))""", settings),
        "gpu": measures and sys.platform != "darwin",
        "s3": "s3://" in (inputs["remote"] or settings),
    }
    return [extra for extra, needed in wanted.items() if needed]


def _installed_majors() -> dict[str, str]:
    return {
        re.sub(r"[-_.]+", "-", str(found.metadata["Name"]).lower()): str(found.version).partition(".")[0]
        for found in reversed(list(metadata.distributions()))
    }


def matching_versions() -> list[str]:
    """Our packages come before the runner's, so those that its TensorRT depends on must agree with it."""
    return ["numpy<2"] if _installed_majors().get("numpy") == "1" else []


def for_this_cuda(extras: list[str]) -> list[str]:
    """CUDA 13 needs driver 580. A runner whose own packages are for CUDA 12 stays with that too."""
    if not _CUDA_EXTRAS.intersection(extras):
        return extras
    majors = _installed_majors()
    built_for = (re.match(r"tensorrt.*-cu(\d+)", name) for name in sorted(majors))
    own = majors.get("cuda-bindings") or next((found[1] for found in built_for if found), None)
    is_older = {own, _drivers_cuda()} & {"11", "12"} or any(extra.endswith("-cu12") for extra in extras)
    return sorted({f"{extra}-cu12" if is_older and extra in _CUDA_EXTRAS else extra for extra in extras})


def _drivers_cuda() -> str | None:
    """From the driver's library, since a Jetson may have no nvidia-smi."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return str(version.value // 1000)


def runner_packages() -> list[str]:
    """Where this Python finds its packages. `--system-site-packages` would miss those of a virtualenv."""
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in sys.path if folder in folders]


def fingerprint(requirements: list[str]) -> str:
    """Of all that an environment is made from."""
    interpreter = (sys.executable, sys.version, platform.machine(), platform.libc_ver(), runner_packages())
    whole = hashlib.sha256(repr((interpreter, requirements)).encode())
    files = [SOURCE / "pyproject.toml", *SOURCE.glob("perfwatch/**/*"), *SOURCE.glob("schemas/**/*")]
    for file in sorted(files):
        if file.is_file() and "__pycache__" not in file.parts:
            whole.update(file.relative_to(SOURCE).as_posix().encode() + b"\0" + file.read_bytes())
    return whole.hexdigest()[:20]


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name not in _MISLEADING}
    constraints = environment.pop("PIP_CONSTRAINT", "").split()
    if own := [file for file in constraints if file != _IMAGE_CONSTRAINTS]:
        environment["PIP_CONSTRAINT"] = " ".join(own)
    return subprocess.run(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def _require(finished: subprocess.CompletedProcess[str], advice: str) -> str:
    if finished.returncode:
        print("\n".join(f"| {line}" for line in finished.stdout.replace("##[", "## [").splitlines()[-40:]))
        raise InstallError(advice)
    return finished.stdout.strip()


def build(environment: Path, requirements: list[str]) -> None:
    python = environment / _SCRIPTS / "python"
    _require(
        _run(sys.executable, "-I", "-m", "venv", "--without-pip", environment),
        "This Python cannot make a virtual environment. Install its venv module, or set the input `python`.",
    )
    packages = Path(_require(_run(python, "-I", "-c", _FIND_SITE), "The new environment's Python is broken."))
    if _run(python, "-I", "-m", "ensurepip").returncode:  # Debian's Python lacks it
        pip = util.find_spec("pip")
        if not pip or not pip.origin:
            raise InstallError("This Python has no pip. Install python3-venv, or set the input `python`.")
        shutil.copytree(Path(pip.origin).parent, packages / "pip", dirs_exist_ok=True)
    options = ["--no-user", "--no-input", "--no-compile", "--prefer-binary", "--disable-pip-version-check"]
    _require(
        _run(python, "-I", "-m", "pip", "install", *options, *requirements),
        "pip could not install perfwatch; its words are in the log. Check that it reaches a package index, "
        "and that no PIP_CONSTRAINT forbids what it needs.",
    )
    add_runner_packages(packages)


def add_runner_packages(packages: Path) -> None:
    """Only after installing, so that nothing of ours rests on a package that the runner may lose."""
    lines = (f"import site; site.addsitedir({folder!a})\n" for folder in runner_packages())
    if (packages / "cuda").is_dir():
        # Up to 12.6.0, cuda-python's `cuda/__init__.py` hides our namespace package, wherever it lies.
        (packages / "00-own-cuda.pth").write_text("import cuda\n", encoding="ascii")
    (packages / "zz-runner-packages.pth").write_text("".join(lines), encoding="ascii")


def _works(environment: Path) -> bool:
    try:
        return not _run(environment / _SCRIPTS / "python", "-I", "-c", _IMPORT_ALL).returncode
    except OSError:
        return False


def _store() -> Path:
    """The tool cache outlives the job. Where it cannot be written, the job's own folder will do."""
    for name in ("RUNNER_TOOL_CACHE", "RUNNER_TEMP"):
        if os.environ.get(name):
            folder = Path(os.environ[name], "perfwatch")
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                continue
            if os.access(folder, os.W_OK):
                return folder
    raise InstallError("Neither RUNNER_TOOL_CACHE nor RUNNER_TEMP can be written. Check their permissions.")


def provide(extras: list[str]) -> Path:
    """A finished environment never changes, so jobs can share one without a lock."""
    store, versions = _store(), matching_versions()
    key = fingerprint(extras + versions)
    for ready in sorted(store.glob(f"{key}-*/ready")):
        if os.access(ready.parent, os.W_OK) and _works(ready.parent):
            os.utime(ready.parent)
            print(f"Reusing {ready.parent}")
            return ready.parent
    for old in store.glob("*-*"):
        if time.time() - old.stat().st_mtime > _UNUSED_FOR_S:
            shutil.rmtree(old, ignore_errors=True)
    environment = Path(tempfile.mkdtemp(prefix=f"{key}-", dir=store))
    print(f"Installing perfwatch into {environment}", flush=True)
    try:
        build(environment, [f"{SOURCE}[{','.join(extras)}]" if extras else str(SOURCE), *versions])
    except BaseException:
        shutil.rmtree(environment, ignore_errors=True)
        raise
    (environment / "ready").touch()
    return environment


def main() -> int:
    names = ("config", "extras", "ingest", "mode", "remote")
    inputs = {name: os.environ.get(f"INPUT_{name.upper()}", "").strip() for name in names}
    try:
        environment = provide(for_this_cuda(choose_extras(inputs)))
    except (InstallError, OSError) as error:
        print("::error title=perfwatch::" + " ".join(str(error).replace("%", "%25").split()))
        return 3
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as outputs:
        outputs.write(f"perfwatch={environment / _SCRIPTS / 'perfwatch'}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
