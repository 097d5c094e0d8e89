"""Tell files apart by their content, and read each into its parts."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from perfwatch.errors import InputError
from perfwatch.readers import json_text, torch_trace
from perfwatch.readers.onnx.file import looks_like_onnx
from perfwatch.readers.parts import Parts
from perfwatch.readers.trtexec import layer_info_text
from perfwatch.readers.trtexec.log import FailedRunError
from perfwatch.readers.trtexec.timings import parse_profile, parse_times
from perfwatch.textfile import decode_text, peek_bytes, peek_text, read_bytes, read_text

Form = Literal["layer info", "profile", "trace", "times", "outputs", "metadata", "log"]

_JSON_START = re.compile(r'\s*(?:\{\s*(?:"|\}|$)|\[\s*(?:[\[{"\]]|$)|"\{(?:\\n|\s)*\\")')
_JSON_FORMS: tuple[tuple[Form, re.Pattern[str]], ...] = (
    ("layer info", re.compile(r'"(?:Layers|Bindings|I/O Tensors)\\?"\s*:\s*\[|"LayerType"\s*:')),
    ("trace", torch_trace.TRACE),
    ("profile", re.compile(r'"averageMs"\s*:|\A\s*\[\s*\{\s*"count"\s*:')),
    ("times", re.compile(r'"(?:computeMs|startEnqMs|startInMs)"\s*:')),
    ("outputs", re.compile(r'"dimensions"\s*:\s*"[^"]*"\s*,\s*"(?:values|name)"\s*:')),
    (
        "metadata",
        re.compile(r'"(?:build_options|performance_summary|device_information|ComputeCapability)"\s*:'),
    ),
)
_RAW_OUTPUTS = re.compile(rb'\[\r?\n  \{ "name" : ".*"\r?\n  , "dimensions" : ')
_LOG_MARKS = (
    "&&&& RUNNING",
    "&&&& PASSED",
    "&&&& FAILED",
    "=== Model Options ===",
    "GPU Compute Time: min",
    "=== Profile (",
)
_LAYER_DUMP = re.compile(r"Layers:(?:\x1b\[[0-9;]*m)? *\n(?:.{0,200}Name: |(?s:.*?)Bindings:)")
_EXPORT_SUFFIXES = frozenset((".json", ".profile"))
_TIMINGS_NAME = re.compile(r"(?<![a-z])(?:profil|times|timing|trace|latenc|perf(?!w)|bench)", re.IGNORECASE)
_TIMINGS_CONTENT = re.compile(r'"(?:dur|traceEvents|\w*(?:[Ll]atency|Ms|_ms|_us)\w*)"\s*:|\bLatency: ')
_NOT_TIMINGS = frozenset((".md", ".rst", ".py", ".sh", ".ipynb", ".html", ".svg", ".dot", ".gv", ".cache"))
_BINARY_TIMINGS = frozenset((".nsys-rep", ".qdrep", ".ncu-rep", ".trace", ".pftrace"))
_EXPORT_NAME = re.compile("layer|graph|profile|times|timing", re.IGNORECASE)  # all that an empty file has
_MAX_UNMARKED_BYTES = 64 * 2**20
# In a folder, these may quote a log without being one.
_OTHER_SUFFIXES = _NOT_TIMINGS | {".csv"}
_REMEDIES: dict[Form, str] = {
    "layer info": "Export it again with trtexec --exportLayerInfo.",
    "profile": "Export it again with trtexec --exportProfile.",
    "trace": "Profile the model again with Torch-TensorRT's enable_profiling.",
    "times": "Export it again with trtexec --exportTimes.",
    "outputs": "Export it again with trtexec --exportOutput.",
    "metadata": "Write it again with TREx, or leave it out.",
    "log": "Give the whole log of one run that passed.",
}
_EXPECTED = "Give trtexec's layer info, profile, times or log."


class Source(NamedTuple):
    path: Path
    form: Form
    parts: Parts


class FoundSources(NamedTuple):
    sources: list[Source]
    models: list[Path]  # the ONNX files that are named outright
    unread: list[Path]  # files in folders that look like timings, and are in no form that is read


def read_sources(paths: Sequence[Path]) -> FoundSources:
    sources: list[Source] = []
    models, unread = [], []
    for path in paths:
        if path.is_dir():
            inside, passed_over = _read_folder(path)
            sources += inside
            unread += passed_over
        elif path.is_file() and (path.suffix == ".onnx" or looks_like_onnx(path)):
            models.append(path)
        elif _is_raw_outputs(path):
            sources += _read_raw_outputs(path)
        elif path.is_file() and peek_text(path) is None:
            raise InputError(
                f"{path}: it is binary, and not an export. For an engine, give what trtexec --loadEngine "
                "writes with --exportLayerInfo, --exportProfile and --exportTimes."
            )
        else:
            sources += _read_file(path, read_text(path))
    return FoundSources(_as_one_engine(sources), models, unread)


def _as_one_engine(sources: list[Source]) -> list[Source]:
    """Torch-TensorRT makes several engines of a model whose graph breaks."""
    engines: dict[str, dict[Form, Source]] = {}
    for source in sources:
        if named := torch_trace.ENGINE_FILE.fullmatch(source.path.name):
            engines.setdefault(named[1], {})[source.form] = source
    if len(engines) < 2 or len({source.path.parent for source in sources}) > 1:
        return sources
    whole = []
    for name in sorted(engines, key=lambda name: (len(name), name)):
        if engines[name].keys() != {"layer info", "trace"}:
            raise InputError(
                f"{sources[0].path.parent}: the engine {name} lacks its trace or its layer information. "
                f"{_REMEDIES['trace']}"
            )
        layers, trace = engines[name]["layer info"], engines[name]["trace"]
        whole.append((name, layers.parts.layer_info or "", trace.parts))
    joined = zip((layers, trace), torch_trace.join_engines(whole), strict=True)
    others = [source for source in sources if not torch_trace.ENGINE_FILE.fullmatch(source.path.name)]
    return others + [source._replace(parts=parts) for source, parts in joined]


def _read_folder(folder: Path) -> tuple[list[Source], list[Path]]:
    try:
        children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}). Check its permissions.") from error
    sources = [source for path in children for source in _read_if_export(path)]
    read = {source.path for source in sources}
    unread = [path for path in children if path not in read and _looks_like_timings(path)]
    if not sources:
        inner = [path.name for path in children if path.is_dir() or path.suffix == ".onnx"]
        remedy = f"Give one of {', '.join(inner[:5])} instead." if inner else _EXPECTED
        raise InputError(" ".join([f"{folder}: holds no export of trtexec's.", *name_unread(unread), remedy]))
    return sources, unread


def name_unread(files: Sequence[Path]) -> list[str]:
    names = ", ".join(map(str, files))
    return [f"Not read, though it looks like timings, since its form is not known: {names}."] if files else []


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _looks_like_timings(path: Path) -> bool:
    if _suffix(path) in _NOT_TIMINGS or not path.is_file():
        return False
    head = peek_text(path)
    if head is None:
        return _suffix(path) in _BINARY_TIMINGS
    return bool(_TIMINGS_NAME.search(path.name) or _TIMINGS_CONTENT.search(head))


def _read_if_export(path: Path) -> Iterator[Source]:
    """Engines, pictures and notes lie beside exports, and are passed over. A damaged export never is."""
    suffix = _suffix(path)
    is_named_export = suffix in _EXPORT_SUFFIXES or bool(torch_trace.ENGINE_FILE.fullmatch(path.name))
    is_broken_link = is_named_export and not path.exists()
    if suffix in _OTHER_SUFFIXES or not (path.is_file() or is_broken_link):
        return
    if _is_raw_outputs(path):
        yield from _read_raw_outputs(path)
        return
    head = peek_text(path)
    if head is not None and not head.strip() and _EXPORT_NAME.search(path.name):
        is_named_export = True
    is_bulk_data = head is None or (_form(head) is None and path.stat().st_size > _MAX_UNMARKED_BYTES)
    if is_bulk_data and not is_named_export:
        return
    text = read_text(path)
    form = _form(text)
    if form == "log" and "--help" in text.partition("\n")[0] and text.count("&&&& RUNNING") == 1:
        return
    if form or (is_named_export and not _is_other_json(text)):
        yield from _read_file(path, text)


def _is_raw_outputs(path: Path) -> bool:
    """The file of --exportOutput as trtexec itself wrote it, which need not be text."""
    return path.is_file() and bool(_RAW_OUTPUTS.match(peek_bytes(path, 2**12)))


def _read_raw_outputs(path: Path) -> list[Source]:
    from perfwatch.readers.trtexec.outputs import with_bytes_as_numbers

    content = with_bytes_as_numbers(read_bytes(path))
    return _read_file(path, decode_text(content.replace(b"\0", b"?"), path))


def _is_other_json(text: str) -> bool:
    try:
        json_text.check_limits(text)
        return json_text.decode(text.strip()) not in ([], {})
    except ValueError:
        return False


def _form(text: str) -> Form | None:
    if _JSON_START.match(text):
        for part in (text[:2000], text):
            if form := next((form for form, pattern in _JSON_FORMS if pattern.search(part)), None):
                return form
        return None
    text = text.replace("\xa0", " ")
    start = text.find("Layers:")
    is_log = any(mark in text for mark in _LOG_MARKS) or (start >= 0 and _LAYER_DUMP.match(text, start))
    if is_log:
        return "log"
    return "layer info" if layer_info_text.TITLED_LAYERS.match(text) else None


def _read_file(path: Path, text: str) -> list[Source]:
    text = text.strip()
    form = _form(text)
    try:
        if form is None:
            raise ValueError(_why_not(text))
        return [Source(path, form, parts) for parts in _parse(form, text)]
    except FailedRunError as error:
        raise InputError(f"{path}: {error.message}. {_REMEDIES['log']}", error.outside) from error
    except ValueError as error:
        if form == "outputs":  # the rest of the run is still of use
            return [
                Source(
                    path,
                    form,
                    Parts(outputs_failure=f"{path.name}: {error}. {_REMEDIES[form][:-1]}"),
                )
            ]
        raise InputError(f"{path}: {error}. {_REMEDIES[form] if form else _EXPECTED}") from error


def _why_not(text: str) -> str:
    if not text or text.replace("\n", "").replace(" ", "") in ("[]", "{}"):
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer, not an export: run `git lfs pull`"
    if _JSON_START.match(text):
        json_text.check_limits(text)
        json_text.decode(text)
    return "it is not an export of trtexec's"


def _parse(form: Form, text: str) -> list[Parts]:
    if form == "layer info":
        return [Parts(layer_info=layer_info_text.from_json(text))]
    if form == "profile":
        return [parse_profile(text)]
    if form == "trace":
        return [torch_trace.parse_trace(text)]
    if form == "times":
        return [Parts(timing=parse_times(text))]
    if form == "outputs":
        from perfwatch.readers.trtexec.outputs import parse_outputs

        return [Parts(outputs=parse_outputs(text))]
    if form == "metadata":
        from perfwatch.readers.trtexec.trex_metadata import parse_metadata

        return [parse_metadata(text)]
    from perfwatch.readers.trtexec.log import parse_log

    return parse_log(text)
