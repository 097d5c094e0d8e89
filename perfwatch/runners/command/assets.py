"""Tell a benchmark's samples from the files that ship with the program, by which code names them."""

from collections import Counter
from collections.abc import Iterable, Set
from pathlib import Path

from perfwatch.runners.command.file_kinds import (
    holds_inputs,
    holds_records,
    is_called_asset,
    is_called_input,
    is_called_weights,
    is_named,
    is_named_by_place,
    is_sample,
    is_text,
    may_be_document,
    may_ship,
)


def assets_among(files: Iterable[Path], in_benchmark: Set[str], in_product: Set[str]) -> set[Path]:
    """Such as a watermark or a list of rules, which count as code. Paths are from the project's root."""
    files = list(files)
    by_name = {path for path in files if is_sample(path) and is_called_asset(path)}
    inputs = {path for path in files if holds_inputs(path)} - by_name
    given = _given_among(inputs, in_benchmark, in_product)
    certain = given | set(filter(is_called_input, inputs))
    pictures = set(filter(is_sample, inputs - certain)) if certain else set()
    texts = {path for path in files if _is_products_text(path, in_benchmark, in_product)}
    # Where nothing else is the input, a text that is called so is. But examples and prompts ship too.
    called_so = set() if given - texts else {path for path in inputs if not may_ship(path)}
    return by_name | pictures | (texts - called_so)


def tables_handed_over(files: Iterable[Path], in_benchmark: Set[str], in_product: Set[str]) -> set[Path]:
    """Whatever they are called, a table or a folder of texts that only the benchmark names is its input.

    Unless it has another.
    """
    given = [path for path in files if is_named(path, in_benchmark) and path.name not in in_product]
    if any(map(holds_inputs, given)):
        return set()
    searched = [
        path for path in given if may_be_document(path) and in_benchmark.isdisjoint((path.name, path.stem))
    ]
    kinds = Counter((path.parent, path.suffix) for path in searched if path.parent.name not in in_product)
    return {
        *filter(holds_records, given),
        *(path for path in searched if kinds[path.parent, path.suffix] > 1),
    }


def _given_among(inputs: Set[Path], in_benchmark: Set[str], in_product: Set[str]) -> set[Path]:
    """The benchmark's "*.png" says little, since it fits the product's own pictures too."""
    others = [path for path in inputs if not is_named_by_place(path, in_product)]
    given = {path for path in inputs if is_named_by_place(path, in_benchmark)}
    given.update(path for path in others if not in_benchmark.isdisjoint(path.parent.parts))
    return given or {path for path in others if is_named(path, in_benchmark)}


def _is_products_text(path: Path, in_benchmark: Set[str], in_product: Set[str]) -> bool:
    if not is_text(path) or is_called_weights(path):
        return False
    if is_named(path, in_benchmark):  # perhaps only by its folder
        return path.name in in_product - in_benchmark
    return is_named(path, in_product) or "prompt" in str(path)  # which its settings may name
