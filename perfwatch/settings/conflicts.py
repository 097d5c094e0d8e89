"""Settings that cannot hold together, or with a release of TensorRT. None is silently ignored."""

import re

from perfwatch.backends import BACKENDS
from perfwatch.errors import InputError
from perfwatch.settings.model import ModelSettings

_OF_ANY_BACKEND = frozenset({"reference"}).union(*(backend.honours for backend in BACKENDS.values()))
Release = tuple[int, ...]

TILING_SINCE = (10, 8)
PRECISIONS_SINCE = {"fp16": (8, 6), "int8": (8, 6), "fp8": (8, 6), "bf16": (10, 0), "int4": (10, 1)}


def check_conflicts(model: ModelSettings) -> None:
    """For a model as it is to be measured: with its workload's settings, and those of the command line."""
    honoured = BACKENDS[model.backend].honours
    if model.is_program:
        _check_program(model)
    elif model.command:
        raise InputError(f"`command` would be ignored by the {model.backend} backend. Remove one of the two.")
    if model.rate_hz and "rate_hz" not in honoured:
        raise InputError(
            'trtexec cannot keep to `rate_hz`: its --idleTime is no schedule. Set backend = "tensorrt".'
        )
    if model.rate_hz and model.inference_streams > 1:
        raise InputError("`rate_hz` sends one inference at a time. Remove it, or `inference_streams`.")
    if model.providers and "providers" not in honoured:
        raise InputError('`providers` would be ignored. Set backend = "onnxruntime", or remove them.')
    for name in model.provider_options.keys() - set(model.providers):
        raise InputError(
            f"`provider_options` has {name}, and `providers` has not. Add it there, or correct it."
        )


def _check_program(model: ModelSettings) -> None:
    if not model.command:
        raise InputError(
            'there is no program to time. Set the model\'s `command`, such as "python bench.py".'
        )
    defaults = ModelSettings()
    for name in model.__struct_fields__:
        is_of_engines = name in _OF_ANY_BACKEND - BACKENDS[model.backend].honours
        if is_of_engines and getattr(model, name) != getattr(defaults, name):
            raise InputError(
                f"`{name}` is a setting of engines, and this model is a program. Remove it, or give the "
                "engine a table of its own, and name that in `perfwatch.stage(NAME, model=...)`."
            )


def release_of(version: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def has_precision_flags(release: Release) -> bool:
    """From 11 the ONNX file alone gives the types, those of the inputs and outputs too."""
    return release < (11, 0)
