"""What a layer does, from its type; from its name only where the type does not tell."""

import re
from functools import lru_cache

from perfwatch.engine.formats import volume
from perfwatch.engine.layer import Kind
from perfwatch.engine.layer_info import Entry

MULTIPLYING = ("convolution", "deconvolution", "matmul", "attention")

# By lower-cased `LayerType`: TensorRT's, its compiler's (Myelin) and ONNX Runtime's. The first match wins.
_KINDS: tuple[tuple[Kind, str], ...] = (
    ("reformat", r"reformat|myelinreformat|reorderinput|reorderoutput"),
    ("noop", r"noop|shape_call|signal|wait|entry|exit"),
    ("constant", r"constant"),
    ("plugin", r".*plugin.*|custom_layer"),
    ("opaque", r"myelin|foreignnode|partition|dla.*|if|loop|scan"),
    ("stage", r"stage"),
    ("deconvolution", r".*deconv.*|.*convtranspose.*"),
    ("convolution", r".*conv(?!ert).*|correlation"),
    ("attention", r".*attention.*|f?mha.*"),
    ("matmul", r".*(gemm|matmul|matrixmultiply|fullyconnected).*|einsum"),
    ("pooling", r".*pool.*"),
)
# Types of the kind `other` that are known to multiply no matrices. Any other type's cost is unknown.
# Compiled on first use, since that is slow and many engines have none.
_FREE_TYPES = (
    r"kgen|memset|memcpy.*|c?jmp|trainstation|shapehosttodevice|devicetoshapehost|copy|move|.*pointwise.*"
    r"|.*(elementwise|softmax|norm|normalization|reduce|resize|activation|relu|gelu|sigmoid|quantize).*"
    r"|(qlinear)?(add|mul|concat|where)|(gather|scatter|arg|bitwise|bitshift|cum|grid|pad|top|slice|split).*"
    r"|shuffle|scale|unary|concatenation|select|fill|identity|cast|castlike|lrn|nms|nonzero|onehot|shape|size"
    r"|reshape|transpose|flatten|squeeze|unsqueeze|expand|tile|range|constantofshape|upsample|dropout|trilu"
    r"|sub|div|pow|sqrt|exp|log|erf|tanh|sin|cos|neg|abs|min|max|sum|mean|mod|clip|floor|ceil|round|sign"
    r"|reciprocal|elu|selu|softplus|softsign|hardswish|mish|not|and|or|xor|equal|less.*|greater.*|is(nan|inf)"
    r"|.*pool.*|depthtospace|spacetodepth|nonmaxsuppression|roialign|reversesequence|assertion|rotaryembedding"
)
_FUSED_PRODUCT = re.compile(r"(?<!quantize)(?<!q)(?<!bi)linear|dense|mlp")
# TensorRT 10.1 cuts an operation's name to three letters, and later releases to four.
_MOVES = frozenset(
    ("Move", "Mov", "Tran", "Tra", "Resh", "Res", "Cast", "Cas", "Slic", "Sli", "Repl", "Rep", "Conc", "Con")
)
_PRODUCTS = frozenset(("Matm", "Mat", "Gemm", "Gem", "Corr", "Cor", "Conv", "Deco", "Eins", "Atte", "Mha"))
_KERNEL = re.compile(r"__myl_(?:bb\d+_\d+_)?([A-Z][A-Za-z0-9]*)(?:_|$| )")
_OPERATION = re.compile("[A-Z][a-z0-9]*")
_ATTENTION = re.compile(r"(?:^|_)f?mha(?:_|$)")
_REFORMAT_NAME = re.compile(r"^Reformatting CopyNode | (?:input|output) reformatter \d+$| (?:to|from) nvm$")
_CONVOLVING = ("Convolution", "Deconvolution")
_QUANTISING = ("Mul", "Div", "Min", "Max", "Rou")
_MOVING_NODE = re.compile(r"(?:Cast|Transpose|Reshape)(?:_\d+)?$|_cast_to_\w+$")
_QUANTIZER = re.compile(r"(?:Deq|Q)uantizeLinear(?:_\d+)?$")
_FLOATS = ("FP16", "BF16", "FP32", "FP64", "FP8")


@lru_cache(maxsize=512)
def is_generated(layer_type: str | None) -> bool:
    """Myelin's layers have lower-case types, and describe themselves by their tensors alone."""
    return layer_type is not None and layer_type.islower()


@lru_cache(maxsize=512)
def multiplies_nothing(layer_type: str) -> bool:
    lower = layer_type[:100].lower()
    is_free = re.fullmatch(_FREE_TYPES, lower) and not _FUSED_PRODUCT.search(lower)
    return bool(is_free) and kind_of_type(layer_type) not in MULTIPLYING


@lru_cache(maxsize=512)
def kind_of_type(layer_type: str) -> Kind:
    return next(
        (kind for kind, pattern in _KINDS if re.fullmatch(pattern, layer_type[:100].lower())), "other"
    )


def kernel_operations(name: str) -> list[str]:
    """`__myl_CastReshCast_myl4_4` does Cast, Resh and Cast."""
    found = _KERNEL.match(name)
    return _OPERATION.findall(found[1]) if found else []


def hides_work(entry: Entry) -> bool:
    """A generated kernel is known to multiply nothing only by the operations that it lists."""
    if entry.type != "kgen":
        return False
    operations = _operations_of(entry)
    return not operations or not _PRODUCTS.isdisjoint(operations)


def _operations_of(entry: Entry) -> list[str]:
    return kernel_operations(entry.name) or kernel_operations(str(entry.exported.get("TacticName") or ""))


def classify(entry: Entry) -> Kind:
    if entry.type is None:
        operations = kernel_operations(entry.name)
        moves = bool(operations) and _MOVES.issuperset(operations)
        return "reformat" if moves or _REFORMAT_NAME.search(entry.name) else "unknown"
    kind = kind_of_type(entry.type)
    if kind in ("other", "matmul") and is_generated(entry.type):
        return _kind_of_kernel(entry, kind)
    if kind == "other" and (described := entry.exported.get("ParameterType")) in _CONVOLVING:
        return kind_of_type(described)
    return "reformat" if entry.type == "Cast" and _casts_between_floats(entry) else kind


def _casts_between_floats(entry: Entry) -> bool:
    """A cast of indices or of a mask is part of the model's work."""
    tensors = entry.inputs + entry.outputs
    return len(tensors) > 1 and all(tensor.dtype in _FLOATS for tensor in tensors)


def _kind_of_kernel(entry: Entry, kind: Kind) -> Kind:
    tactic = str(entry.exported.get("TacticName") or "")
    if ("mha" in entry.name or "mha" in tactic) and _is_attention(entry.name, tactic):
        return "attention"
    if kind != "other":
        return kind
    operations = _operations_of(entry)
    if "Fc" in operations:
        return "matmul"
    if entry.type == "fusion" and ("Corr" in operations or "Conv" in operations or "fprop" in tactic):
        return "convolution"
    if entry.type in ("cast", "reshape"):  # on shapes, these are the host's bookkeeping
        moves_data = any(tensor.dtype != "INT64" and len(tensor.dims) > 1 for tensor in entry.outputs)
        return "reformat" if moves_data and (entry.type == "cast" or tactic) else "noop"
    if _fills(entry):
        return kind
    if operations and _MOVES.issuperset(operations) and not _resizes(entry, operations):
        return "reformat"
    if entry.type == "kgen" and _only_quantises(entry, operations):
        return "reformat"
    return kind


def _fills(entry: Entry) -> bool:
    """A kernel that reads nothing, or scalars alone, has nothing to convert."""
    reads_data = entry.inputs or any(volume(tensor.dims) != 1 for tensor in entry.constants)
    return bool(entry.outputs) and not reads_data


def _is_attention(name: str, tactic: str) -> bool:
    """A projection may be named after its module, `mha_q`, so a tactic outranks a user's name."""
    return name.startswith("_gemm_mha") or bool(_ATTENTION.search(tactic or name))


def _only_quantises(entry: Entry, operations: list[str]) -> bool:
    others = [node for node in entry.onnx_nodes if not _QUANTIZER.search(node)]
    if len(others) < len(entry.onnx_nodes) and all(map(_MOVING_NODE.search, others)):
        return all(operation.startswith(_QUANTISING) or operation in _MOVES for operation in operations)
    return False


def _resizes(entry: Entry, operations: list[str]) -> bool:
    """`Res` stands for both Reshape and Resize."""
    if "Res" not in operations or not {"Rep", "Con"}.isdisjoint(operations) or not entry.outputs:
        return False
    read = max((volume(tensor.dims) or 0 for tensor in entry.inputs), default=0)
    return 0 < read < (volume(entry.outputs[0].dims) or 0)
