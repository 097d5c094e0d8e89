"""The weights and the data that a program reads. Only a change in those excuses other outputs.

Python and ONNX Runtime tell which files they open, and Linux which samples. Other libraries do not, so
a file that the code names counts too.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from itertools import filterfalse
from pathlib import Path

from perfwatch.engine.outputs import DataFiles
from perfwatch.runners.build.source import hash_files
from perfwatch.runners.command.assets import assets_among, tables_handed_over
from perfwatch.runners.command.derived import Maker, is_derived
from perfwatch.runners.command.file_kinds import (
    BY_PRODUCT,
    COMPILED_AT_RUN_TIME,
    holds_inputs,
    holds_options,
    holds_settings,
    holds_weights,
    is_called_input,
    is_called_weights,
    is_code,
    is_expected_answer,
    is_model,
    is_model_as_text,
    is_named,
    is_plan,
    is_sample,
    is_typed_by_hand,
    is_weights_or_sample,
    may_list_samples,
    short_text,
)
from perfwatch.runners.command.outside import checkout_around, named_files, words_of
from perfwatch.runners.command.stamps import has_stamps_name, is_metadata
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest

_LONGEST_SUFFIX = len(".safetensors")
_INPUTS, _DERIVED = " samples", " from `prepare`"
_MOST_HASHED = 1000  # the files of a larger data set count by their sizes
_LITERAL = re.compile(r"\"([^\"\n]*)\"|'([^'\n]*)'")


def root_of(job: Job) -> Path:
    """Of the tree that the program runs in."""
    if job.old_tree:
        return job.old_tree.root.resolve()
    return checkout_around(job.folder.resolve())


def own_code(job: Job) -> str:
    return "\n".join(_own_modules(job).values())


def _own_modules(job: Job) -> dict[Path, str]:
    root = root_of(job)
    files = (path for path in job.used_files if path.suffix == ".py" and _is_own(path, root))
    return {path: path.read_text(errors="replace") for path in files if path.is_file()}


def string_literals(code: str) -> set[str]:
    return {text for both in _LITERAL.findall(code) for text in both if text}


def words_in(settings: Path) -> list[str]:
    """Those that may name files."""
    return re.findall(r"[\w.*~/-]+", settings.read_text(errors="replace"))


def written_keys(code: str) -> list[str]:
    """As in {"score": …}, result["score"], dict(score=…), `score: float` or `self.score = …`."""
    fields = re.findall(r"(?m)^ +(\w+): \w|self\.(\w+) = ", code)
    found = re.findall(r"""["']([^"'\n]+)["']\s*:|\w\[["']([^"'\n]+)["']\]|[(,]\s*(\w+)\s*=""", code)
    return sorted(set(map("".join, found + fields)))


def named_words(job: Job, code: str) -> set[str]:
    """Those of its code, its command and its settings that may name files."""
    root, words = root_of(job), string_literals(code)
    words.update(words_of(job.model.command or ""), named_files(job))
    for path in job.used_files:
        if path.is_file() and _is_own(path, root) and _holds_settings(path, root):
            words.update(words_in(path))
    return words


def is_input(path: Path, root: Path) -> bool:
    in_project = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
    return holds_inputs(in_project) and not holds_options(path, in_project)


def data_files(job: Job, code: str) -> set[Path]:
    return _without_assets(job, code) | _handed_tables(job)


def samples_read(job: Job) -> set[Path]:
    root = root_of(job)
    return {file for file in _without_assets(job, own_code(job)) if is_input(file, root)} | _handed_tables(
        job
    )


def assets(job: Job) -> set[Path]:
    return _assets_among(job, _files_read(job, own_code(job)))


def preprocessed(job: Job) -> set[Path]:
    """Arrays that its `prepare` wrote, in a checkout that has samples to make them from."""
    root = root_of(job)
    arrays = {path for path in job.prepared_files if path.is_relative_to(root) and not is_sample(path)}
    sources = (
        path for path in checkout_files(job) if path not in job.prepared_files and is_input(path, root)
    )
    return arrays if arrays and any(is_called_input(path.relative_to(root)) for path in sources) else set()


def _without_assets(job: Job, code: str) -> set[Path]:
    files = _files_read(job, code)
    return files - _assets_among(job, files)


def _assets_among(job: Job, files: Iterable[Path]) -> set[Path]:
    root = root_of(job)
    return {root / name for name in assets_among(_from_root(files, root), *_names_by_side(job))}


def _handed_tables(job: Job) -> set[Path]:
    """Those that are samples themselves, and those that list the samples."""
    root = root_of(job)
    read = [path for path in job.used_files if path not in job.prepared_files and _is_own(path, root)]
    tables = {root / name for name in tables_handed_over(_from_root(read, root), *_names_by_side(job))}
    texts = [path for path in read if may_list_samples(path) and path.is_relative_to(root)]
    samples = {path.name for path in checkout_files(job) if is_input(path, root)} if texts else set()
    return tables.union(path for path in texts if _is_list_of(samples, short_text(path)))


def _is_list_of(samples: Set[str], text: str) -> bool:
    """A file of settings names a sample in a line or two of many."""
    named = samples & set(re.findall(r"[\w.~-]+", text))
    return len(named) > 2 or 2 * len(named) >= len(text.strip().splitlines()) > 1


def _from_root(files: Iterable[Path], root: Path) -> list[Path]:
    return [path.relative_to(root) for path in files if path.is_relative_to(root)]


def _names_by_side(job: Job) -> tuple[set[str], set[str]]:
    """Those that the benchmark's code writes, and those that the rest of it does."""
    root, in_benchmark, in_product = root_of(job), _parts_of(words_of(job.model.command or "")), set[str]()
    for path, code in _own_modules(job).items():
        is_benchmark = "benchmark" in code or re.search("bench|test", str(path).removeprefix(str(root)))
        (in_benchmark if is_benchmark else in_product).update(_parts_of(string_literals(code)))
    return in_benchmark, in_product


def _files_read(job: Job, code: str) -> set[Path]:
    root, words = root_of(job), named_words(job, code)
    read = [path for path in job.used_files if path.is_file()]
    tree = [path for path in checkout_files(job) if is_weights_or_sample(path)]
    tree += (path for path in job.named_files if _is_other_data(path, root))
    found = {path for path in read if is_data(path, root)}
    has_all_samples = _reads_samples_at_once(tree, set(read))
    # One that was seen to be read stands for its namesakes, such as each model.onnx of a Triton repository.
    seen, paths = {path.name for path in found}, tuple(word for word in words if "/" in word)
    tree = [path for path in tree if path.name not in seen or str(path).endswith(paths)]
    names = {word.rpartition("/")[2] for word in words}
    found.update(path for path in tree if path.name in names)
    found.update(_named_outside(words), _beside_a_config(read))
    found.update(
        [path for path in _named_in_part(tree, words, found) if not (has_all_samples and is_sample(path))]
    )
    if not any(is_model(path) for path in found):
        found.update(path for path in tree if is_model(path))
    # No two builds give the same plan, so its model stands for it.
    if any(path.suffix == ".onnx" for path in found):
        found = {path for path in found if not is_plan(path)}
    return {path for path in found if os.path.isfile(path)}


def _reads_samples_at_once(tree: Sequence[Path], read: Set[Path]) -> bool:
    """It was seen to read whole folders of them, so it does not open more as it comes to them."""
    samples = set(filter(is_sample, tree))
    kinds = {(path.parent, path.suffix) for path in samples & read}
    return len(samples & read) > 1 and not any((path.parent, path.suffix) in kinds for path in samples - read)


def _is_other_data(path: Path, root: Path) -> bool:
    """Such as a database or OpenCV's XML. Not a tool, nor a text of inputs that it may pass over."""
    return is_data(path, root) and not (is_input(path, root) or os.access(path, os.X_OK))


def by_suffix(job: Job, read: Collection[Path], maker: Maker) -> dict[str, DataFiles]:
    """Not by name, since that of a sample or of its folder may be private."""
    from perfwatch.runners.command.data_hash import short_hash  # it needs NumPy

    root, hashes = root_of(job), defaultdict(list)
    given = (path for path in read if path not in job.prepared_files)
    has_model = any(map(is_model, read)) or any(is_called_weights(Path(path.name)) for path in given)
    tables = _handed_tables(job)
    for path in filterfalse(is_expected_answer, read):
        is_given = path in tables or is_input(path, root)
        is_made = path in job.prepared_files and not is_given and is_derived(path, maker, has_model)
        pattern = _pattern(path, is_given) + (_DERIVED if is_made else "")
        hashes[pattern].append(short_hash(path))
    others = set(checkout_files(job)).difference(path.resolve() for path in read)
    unread = Counter(_pattern(path, is_input(path, root)) for path in others if is_data(path, root))
    return {
        name: DataFiles(
            tuple(sorted(hashes[name])),
            unread[name],
            are_inputs=name.endswith(_INPUTS),
            are_derived=name.endswith(_DERIVED),
        )
        for name in sorted({*hashes, *unread})
    }


def hash_data_set(job: Job, read: Iterable[Path]) -> str:
    """Of the samples and labels among the files that a command read."""
    root = root_of(job)
    data = [path for path in read if is_data(path, root) and not (is_model(path) or is_plan(path))]
    is_small = len(data) <= _MOST_HASHED
    return digest(sorted(hash_files([path]) if is_small else str(path.stat().st_size) for path in data))


def _pattern(path: Path, is_given: bool) -> str:
    pattern = f"*{path.suffix if len(path.suffix) <= _LONGEST_SUFFIX else ''}"
    return pattern + _INPUTS if is_given else pattern


def _is_own(path: Path, root: Path) -> bool:
    return path.parent.resolve().is_relative_to(root) and "site-packages" not in path.parts


def is_data(path: Path, root: Path) -> bool:
    name = str(path).removeprefix(str(root))
    if BY_PRODUCT.search(name) or COMPILED_AT_RUN_TIME.search(name):
        return False
    is_stamp = is_metadata(str(path)) or has_stamps_name(path)
    is_own_data = _is_own(path, root) and not (is_code(path) or is_stamp or _holds_settings(path, root))
    return is_weights_or_sample(path) or is_own_data


def _holds_settings(own: Path, root: Path) -> bool:
    in_project = own.parent.resolve().relative_to(root) / own.name
    may_be_settings = (
        holds_settings(in_project) or is_typed_by_hand(own, in_project) or holds_options(own, in_project)
    )
    return may_be_settings and not (own.is_file() and is_model_as_text(own, in_project))


def checkout_files(job: Job) -> Iterator[Path]:
    cache_dir = job.cache_dir.resolve()
    for folder, inner, names in os.walk(root_of(job)):
        if "pyvenv.cfg" in names or Path(folder) == cache_dir:
            inner.clear()
            continue
        inner[:] = [
            name for name in inner if name[0] != "." and name not in ("site-packages", "node_modules")
        ]
        yield from (Path(folder, name) for name in names)


def _named_outside(words: Iterable[str]) -> Iterator[Path]:
    paths = (os.path.expanduser(word) for word in words if is_weights_or_sample(Path(word)))
    return (Path(path) for path in paths if os.path.isabs(path))


def _beside_a_config(read: Iterable[Path]) -> Iterator[Path]:
    """Transformers opens a model's config.json, and has native code read the weights."""
    folders = (path.parent for path in read if path.name == "config.json")
    return (path for folder in folders for path in folder.iterdir() if holds_weights(path))


def _named_in_part(tree: Sequence[Path], words: Iterable[str], found: Iterable[Path]) -> Iterator[Path]:
    """By a folder, a stem or a pattern. Where some files of a kind are known to be read, only those are."""
    parts = _parts_of(words)
    known = {(path.parent, path.suffix) for path in found}
    for path in tree:
        if is_named(path, parts) and (path.parent, path.suffix) not in known:
            yield path


def _parts_of(words: Iterable[str]) -> set[str]:
    return {part for word in words for part in word.split("/") if part}
