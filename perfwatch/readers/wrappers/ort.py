"""What ONNX Runtime's TensorRT provider leaves: EPContext models, and a cache of engines."""

import mmap
import re
from pathlib import Path
from typing import Any

from perfwatch.errors import InputError
from perfwatch.readers.onnx.file import load_without_weights
from perfwatch.readers.wrappers.deployed import ENGINE_SUFFIXES, Capability, Deployed, Span, inside

_CACHED = re.compile(
    r"(?:TensorrtExecutionProvider_TRTKernel_(?:graph_)?)?(?P<name>.*?)_?\d{8,}(?P<subgraph>(?:_\d+)*)"
    r"(?:_[a-z]+\d*)*?_sm(?P<sm>\d+)(?P<or_newer>\+?)(?:\.stripped)?\.engine(?:\.encrypted)?"
)


def is_cached_engine(path: Path) -> bool:
    return bool(_CACHED.fullmatch(path.name))


def engines_in(folder: Path) -> dict[str, list[Path]]:
    """By a name that stays when the model, and so the hash in the file's name, changes."""
    engines: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if cached := _CACHED.fullmatch(path.name):
            engines.setdefault((cached["name"] + cached["subgraph"]).strip("_"), []).append(path)
        elif path.suffix in ENGINE_SUFFIXES and not path.name.startswith("."):
            engines.setdefault(path.stem, []).append(path)
    return engines


def choose_engine(files: list[Path], capability: Capability) -> Path:
    """Of one subgraph's engines, the one for this GPU."""
    names = [found for file in files if (found := _CACHED.fullmatch(file.name))]
    if len({found["sm"] for found in names}) > 1:
        own = int(capability().replace(".", ""))
        files = [
            files[0].with_name(found.string)
            for found in names
            if int(found["sm"]) == own or (found["or_newer"] and int(found["sm"]) < own)
        ] or files
    if len(files) > 1:
        raise InputError(
            f"{files[0].parent}: {files[0].name} and {files[1].name} are engines of one graph, and either "
            "could be in use. Name one, or empty the cache before ONNX Runtime fills it."
        )
    return files[0]


def check_usable(plan: Path) -> None:
    if plan.name.endswith(".encrypted"):
        raise InputError(f"{plan}: is encrypted. Cache it with trt_engine_decryption_enable off.")
    if plan.name.endswith(".stripped.engine"):
        raise InputError(f"{plan}: has no weights. Cache it with trt_weight_stripped_engine_enable off.")


def context_nodes(path: Path) -> tuple[list[Any], int]:
    """A model's EPContext nodes, and how many other nodes it has. Most models are not even parsed."""
    if not path.is_file() or _find(path, b"EPContext") < 0:
        return [], 0
    nodes = load_without_weights(path).graph.node
    contexts = [node for node in nodes if (node.op_type, node.domain) == ("EPContext", "com.microsoft")]
    return contexts, len(nodes) - len(contexts)


def read_context(path: Path, node: Any, other_nodes: int) -> Deployed:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    source = attributes["source"].s.decode(errors="replace") if "source" in attributes else ""
    if source and not re.search("tensorrt|trt", source, re.IGNORECASE):
        raise InputError(
            f"{path}: holds an engine of {source[:60]}, not TensorRT's. Name the original model."
        )
    content = attributes["ep_cache_context"].s if "ep_cache_context" in attributes else b""
    if not content:
        raise InputError(f"{path}: its EPContext node has no `ep_cache_context`. Dump the model again.")
    note = f"{other_nodes} of its nodes run outside TensorRT, and are not timed" if other_nodes else None
    if "embed_mode" not in attributes or attributes["embed_mode"].i:
        return Deployed(path, Span(_find(path, content), len(content)), note=note)
    if len(content) > 4096:
        raise InputError(f"{path}: its `ep_cache_context` is too large for a path. Dump the model again.")
    plan = inside(path.parent, content.decode(errors="replace"), path)
    if not any(
        plan.resolve().is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)
    ):
        raise InputError(f"{path}: its engine {plan} is a link to outside its folder. Copy the engine there.")
    return Deployed(plan, note=note)


def _find(path: Path, content: bytes) -> int:
    if not path.stat().st_size:
        return -1
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(content)
