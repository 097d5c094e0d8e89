"""Which of the files that `prepare` or a program writes are only worked out, by code that may be wrong."""

import re
from pathlib import Path
from typing import NamedTuple

from perfwatch.runners.command.file_kinds import is_called_weights, is_model, is_plan

_LISTS_CLASSES = re.compile("label|classes|names|config", re.IGNORECASE)
_LOOKS_UP = re.compile("index|embed|vector|gallery|vocab|cache|feature|table|lut|stat(?!e)", re.IGNORECASE)
_FETCHES = re.compile(
    r"\b(https?|s3|gs|hf)://|urlopen|urlretrieve|download|boto3|\b(curl|wget|scp|rsync|aws|gsutil|dvc|mlflow)\b"
)
_LEARNS_OR_DRAWS = re.compile(
    r"(?<![a-z])(train|backward|epoch|fit|lstsq|solve|pinv|rand|rng|pretrained)", re.IGNORECASE
)
_TRAINS = re.compile(r"\.(backward|fit|fit_transform|apply_gradients|lstsq|solve)\(|Trainer\b")


class Maker(NamedTuple):
    """What writes the files: `prepare`, or else the program itself."""

    code: str
    reads_checkpoint: bool


def trains(code: str) -> bool:
    return bool(_TRAINS.search(code))


def may_make_weights(code: str) -> bool:
    """New ones, from other than the checkpoint that it reads."""
    return bool(_FETCHES.search(code)) or trains(code)


def is_derived(written: Path, maker: Maker, beside_a_model: bool) -> bool:
    """Such as an index, a list of classes or an export. Else it may be new weights, from code alone."""
    if is_model(written) or is_plan(written) or is_called_weights(Path(written.name)):
        return maker.reads_checkpoint and not may_make_weights(maker.code)
    if beside_a_model or _LISTS_CLASSES.search(written.name):
        return True
    is_worked_out = _LOOKS_UP.search(written.name) or not _LEARNS_OR_DRAWS.search(maker.code)
    return bool(is_worked_out) and not _FETCHES.search(maker.code)
