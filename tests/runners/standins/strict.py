"""Lets a stand-in be used only as the real class of the same name can be, by pybind11's signatures."""

import re
from functools import cache

_SIGNATURE = re.compile(r"^(?:\d+\. )?\w*\((.*)\) -> .*$", re.MULTILINE)


class Strict:
    def __init__(self, real, fake):
        vars(self).update(real=real, fake=fake)

    def __getattr__(self, name):
        member = getattr(self.real, name)
        if isinstance(member, property):
            return getattr(self.fake, name)
        return checked(member, getattr(self.fake, name), first=(self,))

    def __setattr__(self, name, value):
        setter = getattr(self.real, name).fset
        if setter is None:
            raise AttributeError(f"{self.real.__name__}.{name} cannot be set")
        checked(setter, lambda value: setattr(self.fake, name, value), first=(self,))(value)


def checked(real, fake, first=()):
    def call(*arguments, **keywords):
        if not any(
            _accepts(overload, (*first, *arguments), keywords) for overload in _overloads(real.__doc__)
        ):
            raise TypeError(f"incompatible arguments {arguments} {keywords} for: {real.__doc__[:300]}")
        return fake(*arguments, **keywords)

    return call


@cache
def _overloads(doc):
    """Each as a list of (name, type, has a default)."""
    overloads = []
    for parameters in _SIGNATURE.findall(doc):
        if parameters != "*args, **kwargs":
            found = re.findall(r"(?:^|, )(\w+): (.*?)(?=, \w+: |$)", parameters)
            overloads.append([(name, text.partition(" = ")[0], " = " in text) for name, text in found])
    assert overloads, f"no signature in {doc!r}"
    return overloads


def _accepts(parameters, arguments, keywords):
    names = [name for name, _, _ in parameters]
    if len(arguments) > len(names) or not set(keywords) <= set(names[len(arguments) :]):
        return False
    given = dict(zip(names, arguments, strict=False)) | keywords
    return all(_is(given[name], kind) if name in given else optional for name, kind, optional in parameters)


def _is(value, kind):
    if inner := re.fullmatch(r"[\w.]*(?:List|Sequence|list)\[(.*)\]", kind):
        return isinstance(value, list | tuple) and all(_is(item, inner[1]) for item in value)
    if " | " in kind:
        return any(_is(value, choice) for choice in kind.split(" | "))
    name = re.split(r"\.|::", kind)[-1]
    if name in ("int", "SupportsInt", "SupportsIndex"):
        return type(value) is int
    if name in ("float", "SupportsFloat"):
        return type(value) in (int, float)
    if name in ("buffer", "Buffer"):
        return isinstance(value, bytes | bytearray | memoryview)
    if name == "Dims" and isinstance(value, list | tuple):  # converted implicitly
        return all(type(size) is int for size in value)
    classes = (value.real if isinstance(value, Strict) else type(value)).__mro__
    return {"capsule": "ILogger", "CapsuleType": "ILogger"}.get(name, name) in [
        kind.__name__ for kind in classes
    ]
