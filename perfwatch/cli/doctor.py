"""`perfwatch doctor`."""

import platform
import textwrap
from collections.abc import Iterable
from typing import Any

import click

from perfwatch import __version__
from perfwatch.cli.common import backend_option, current_workspace, format_option, note, print_json
from perfwatch.errors import UnavailableError
from perfwatch.views.text import printable, terminal_width

_COLORS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = 20


@click.command("doctor")
@backend_option("Check for this backend. Default: those that the settings name, else tensorrt.")
@click.option("--measure", is_flag=True, help="Also build, time and profile a small model on each backend.")
@format_option()
def command(backend: Any, measure: bool, output_format: str) -> None:
    """Check that this machine can measure your models.

    It checks the settings, each model's files and shapes, git, the history and the backends,
    and the GPU if a model runs on one.
    It exits 3 if something that you need is missing, and only warns about the rest.
    For a bug report, paste what `--measure --format json` prints.

    \b
    Example:
      perfwatch doctor
      perfwatch doctor --backend onnxruntime --measure
    """
    from perfwatch.usecases.setup.doctor import Diagnosis, examine, latency_threshold

    workspace = current_workspace()
    findings: list[Diagnosis] = []

    def show(found: Iterable[Diagnosis]) -> None:
        for finding in found:
            findings.append(finding)
            if output_format == "table":
                status = click.style(finding.status.ljust(4), fg=_COLORS[finding.status])
                click.echo(f"{status}  {finding.name.ljust(_INDENT - 6)}{_wrapped(finding.detail)}")

    show(examine(workspace, backend))
    measured = {}
    if measure:
        from perfwatch.usecases.setup.trial import findings_of, gpu_backends_ratio, try_backends

        trials = try_backends(workspace, findings, note, backend)
        show(findings_of(trials, latency_threshold(workspace)))
        measured = {"measurements": trials, "tensorrt_over_trtexec": gpu_backends_ratio(trials)}
    if output_format == "json":
        system = {"perfwatch": __version__, "python": platform.python_version(), "os": platform.platform()}
        print_json({"system": system, "checks": findings, **measured})
    if failed := [finding.name for finding in findings if finding.status == "fail"]:
        from perfwatch.runners.advice import CPU_ADVICE

        advice = f" {CPU_ADVICE}" if {"GPU", "TensorRT", "trtexec"}.intersection(failed) else ""
        raise UnavailableError(f"not ready to measure. Fix what fails above: {', '.join(failed)}.{advice}")


def _wrapped(detail: str) -> str:
    width = max(terminal_width() - _INDENT, 20)
    lines = [
        printable(line)
        for paragraph in detail.split("\n")
        for line in textwrap.wrap(paragraph, width, break_long_words=False, break_on_hyphens=False)
    ]
    return ("\n" + " " * _INDENT).join(lines)
