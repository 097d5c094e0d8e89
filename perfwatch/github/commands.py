"""Speak to the runner: workflow commands, a step's outputs, and the job's summary."""

import os
import sys
from collections.abc import Mapping
from typing import Literal, NamedTuple
from uuid import uuid4

from perfwatch.github.credentials import redacted
from perfwatch.views.text import log_lines, printable, shorten

AnnotationLevel = Literal["error", "warning", "notice"]

SUMMARY_BYTES = 2**20  # a longer summary is dropped whole
_MESSAGE_WIDTH = 4096
_TITLE_WIDTH = 200
_IN_MESSAGES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTIES = _IN_MESSAGES | str.maketrans({":": "%3A", ",": "%2C"})


class Annotation(NamedTuple):
    level: AnnotationLevel
    message: str
    title: str = "perfwatch"
    file: str | None = None  # from the repository's root

    def as_command(self) -> str:
        properties = {"title": shorten(printable(self.title), _TITLE_WIDTH), "file": self.file}
        listed = (f"{key}={text.translate(_IN_PROPERTIES)}" for key, text in properties.items() if text)
        message = shorten("\n".join(map(printable, self.message.split("\n"))), _MESSAGE_WIDTH)
        return f"::{self.level} {','.join(listed)}::{message.translate(_IN_MESSAGES)}"


def set_outputs(outputs: Mapping[str, object]) -> None:
    end = uuid4().hex
    _append("GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))


def write_log(message: str) -> None:
    """The one place where GitHub masks secrets, so the only one for what a command or a tool printed."""
    print(log_lines(redacted(message)), file=sys.stderr, flush=True)


def write_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown)


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8", newline="") as file:
        file.write(text)
