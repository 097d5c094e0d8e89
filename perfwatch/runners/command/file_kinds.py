"""What a file that a command uses is, mostly as its path tells."""

import json
import re
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from perfwatch.errors import InputError
from perfwatch.textfile import read_text

_LONGEST_TEXT_BYTES = 2**16  # of settings, or of a list of samples
_FEWEST_WEIGHTS = 8
_WEIGHTS = re.compile(
    r"\.(onnx|ort|engine|plan|trt|pt[2h]?|ckpt|safetensors|bin|gguf|pb|tflite|h5|keras|np[yz])$",
    re.IGNORECASE,
)
_PLANS = re.compile(r"\.(engine|plan|trt)$", re.IGNORECASE)
_SAMPLES = re.compile(
    r"\.(npy|npz|jpe?g|png|bmp|tiff?|webp|gif|p[gp]m|exr|dcm|nii(\.gz)?|raw|yuv|pcd|ply|wav|flac|mp3|ogg"
    r"|mp4|avi|mkv|mov|webm|h26[45]|heic|avif|m4a|aac|opus|la[sz]|parquet|arrow|pdf)$",
    re.IGNORECASE,
)
_ARRAYS = re.compile(r"\.(np[yz]|pkl|pickle)$", re.IGNORECASE)
_RAW_INPUTS = re.compile(r"(^|/)(sample|input)s?/.*\.(bin|dat|pt)$", re.IGNORECASE)  # elsewhere, weights
_DOCUMENTS = re.compile(
    r"\.(html?|md|rst|eml|msg|rtf|docx?|xlsx?|pptx?|odt|epub|log|srt|vtt)$", re.IGNORECASE
)
_CODE = re.compile(r"\.(py[cix]?|so[\d.]*|c|cc|cpp|cxx|cuh?|h|hpp|rs|go|java|kt|cs|m?js|sh|jinja2?)$")
_SETTINGS = re.compile(r"\.(toml|ya?ml|ini|cfg|conf|pbtxt)$")
# Either settings or data. Only a path that says which may excuse anything.
_TEXT = re.compile(r"\.(jsonl?|txt|csv|tsv|xml|names)$", re.IGNORECASE)
_TABLES = re.compile(r"\.(jsonl|csv|tsv)$", re.IGNORECASE)
_LISTS = re.compile(r"\.(jsonl|csv|tsv|txt)$|(label|annot|manifest|truth).*\.json$", re.IGNORECASE)
_OF_INPUTS = re.compile(
    r"input|sample|prompt|example|request|quer|sentence|fixture|(?<![a-z])(tests?|val)(?![a-z])|bench|validation"
    # Only as a whole name: imagenet.txt holds labels, and audio/filters.npz is the model's.
    r"|(^|/)((image|picture|frame|clip|signal|review|text)s/[^/]*"
    r"|(image|picture|frame|clip|signal|review|text|doc|audio|batch|x)s?[\d_-]*\.\w+)$",
    re.IGNORECASE,
)
_ALSO_SHIPPED = re.compile("example|prompt|sentence", re.IGNORECASE)
_INPUTS_FOLDER = r"(sample|input|fixture|test_?data)s?/"
_AMONG_INPUTS = re.compile(rf"(^|/){_INPUTS_FOLDER}", re.IGNORECASE)
_OF_A_MODEL = re.compile(
    r"weight|coef|model|calib|vocab|merges|token|embed|index|anchor|gallery|matrix|kernel|pattern|templat|system"
    r"|stopword|scaler|normali[sz]ation|statistic|dictionar"
    r"|(?<![a-z])(bias|mean|std(dev)?|state?|scale|norm|table|lut|dict|rule|stop)(e?s)?(?![a-z])",
    re.IGNORECASE,
)
_NEVER_AN_INPUT = re.compile(
    r"(?<![a-z])(weights|coef\w*|model|mean|std|stats|scaler|calib\w*|vocab\w*|tokenizer|anchors|templates?"
    r"|config\w*|cfg|settings|param(eter)?s|options|thresholds?|labels|classes|meta(data)?|manifest)(?![a-z])",
    re.IGNORECASE,
)
_OF_AN_ASSET = re.compile(
    r"(^|/)(models?|templates|overlays|gallery)/"
    r"|(?<![a-z])(mask|roi|logo|watermark|overlay|template|background|lut|palette)(?![a-z])[^/]*$",
    re.IGNORECASE,
)
_OF_WEIGHTS = re.compile(r"weight|coef|model|clf|classifier|regressor|head", re.IGNORECASE)
_OF_DATA = re.compile(
    rf"{_OF_INPUTS.pattern}|(?<![a-z])(text|test)|(?<!meta)data|(weight|coef)[^/]*$|annotation|truth"
    r"|(model|booster|xgb\w*)\.json$",
    re.IGNORECASE,
)
_OF_SETTINGS = re.compile(
    r"config|setting|param|thresh|label|class|process|option|cfg"
    r"|(?<![a-z])(meta(data)?|info|model.?card|manifest)\.(json|txt|xml)$",
    re.IGNORECASE,
)
_AMONG_SETTINGS = re.compile(
    r"(^|[/_-])(conf(ig(uration)?)?|cfg|setting|h?param(eter)?|option|preset|profile|env(ironment)?)s?/"
    rf"(?!(.*/)?{_INPUTS_FOLDER}).*{_TEXT.pattern}",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"\s*[\w.-]+\s*[:=]\s*\S+\s*")
_OF_AN_OPTION = re.compile(
    r"thresh|(?<![a-z])(iou|nms|conf(idence)?|top|k|max|min|num|n|batch|size|steps|iter(ation)?s|passes|beams?"
    r"|temperature|threads|workers|use|enabled?)(?![a-z])",
    re.IGNORECASE,
)

# What tools leave in a checkout, and what compilers make as a program runs.
BY_PRODUCT = re.compile(r"__pycache__/|\.egg-info/|(^|/)\.(perfwatch|git|pytest_cache)/")
COMPILED_AT_RUN_TIME = re.compile(r"/(\.triton|torchinductor[^/]*)/")
CACHED = re.compile(rf"/\.cache/|{COMPILED_AT_RUN_TIME.pattern}")


def holds_weights(file: Path) -> bool:
    """A `.pth` among installed packages is Python's own."""
    return bool(_WEIGHTS.search(file.name)) and not file.parent.name.endswith("-packages")


def is_plan(file: Path) -> bool:
    return bool(_PLANS.search(file.name))


def is_model(file: Path) -> bool:
    """In a form from which a plan is built, or that runs without one."""
    return holds_weights(file) and not (is_plan(file) or _SAMPLES.search(file.name))


def is_sample(file: Path) -> bool:
    """Input data for certain, which arrays may not be."""
    return bool(_SAMPLES.search(file.name)) and not holds_weights(file)


def holds_inputs(in_project: Path) -> bool:
    """Arrays and texts may be the model's, so they count only if their path calls them inputs or tests."""
    if is_sample(in_project) or _lies_among_inputs(in_project):
        return True
    if _OF_A_MODEL.search(in_project.stem) or is_named_as_settings(in_project):
        return False
    is_array_or_text = _is_text_or_document(in_project) or _ARRAYS.search(in_project.name)
    return bool(is_array_or_text and _OF_INPUTS.search(str(in_project)))


def _lies_among_inputs(in_project: Path) -> bool:
    """There a file may have any suffix, and a name such as bank_statement or class_0."""
    if not (_AMONG_INPUTS.search(str(in_project)) and in_project.suffix):
        return False
    is_models = is_model(in_project) and not _RAW_INPUTS.search(str(in_project))
    is_typed = (
        is_code(in_project) or _SETTINGS.search(in_project.name) or _AMONG_SETTINGS.search(str(in_project))
    )
    return not (is_models or is_plan(in_project) or is_typed or _NEVER_AN_INPUT.search(in_project.stem))


def _is_text_or_document(file: Path) -> bool:
    return is_text(file) or bool(_DOCUMENTS.search(file.name))


def _has_known_suffix(file: Path) -> bool:
    return bool(
        is_weights_or_sample(file) or _ARRAYS.search(file.name) or may_hold_settings(file) or is_code(file)
    )


def may_be_document(in_project: Path) -> bool:
    """A text that neither its name nor its folder gives to the model or to the settings."""
    is_models = _OF_A_MODEL.search(str(in_project.with_suffix(""))) or is_called_asset(in_project)
    return _is_text_or_document(in_project) and not (is_models or is_named_as_settings(in_project))


def holds_records(in_project: Path) -> bool:
    """A table that is not named as part of a model."""
    is_models = _OF_A_MODEL.search(in_project.stem) or is_called_asset(in_project)
    return bool(_TABLES.search(in_project.name)) and not (is_models or is_named_as_settings(in_project))


def may_list_samples(file: Path) -> bool:
    """With their labels, perhaps, but with no setting of the program's."""
    return bool(_LISTS.search(file.name))


def is_called_input(in_project: Path) -> bool:
    return bool(_OF_INPUTS.search(str(in_project)))


def may_ship(in_project: Path) -> bool:
    """Only a word such as `examples` or `prompts` calls it an input."""
    return not _OF_INPUTS.search(_ALSO_SHIPPED.sub("", str(in_project)))


def is_called_asset(in_project: Path) -> bool:
    """Unless it lies among inputs, as the mask of an inpainting's sample does."""
    return bool(_OF_AN_ASSET.search(str(in_project))) and not _OF_INPUTS.search(f"{in_project.parent}/")


def is_expected_answer(file: Path) -> bool:
    return bool(re.match("expected|golden", file.name, re.IGNORECASE))


def is_called_weights(in_project: Path) -> bool:
    return bool(_OF_WEIGHTS.search(str(in_project)))


def may_be_data(in_project: Path) -> bool:
    """Such as `prepare` may read. A text is so even where its path does not say."""
    is_table = (is_text(in_project) or _ARRAYS.search(in_project.name)) and not is_named_as_settings(
        in_project
    )
    return bool(is_table) or is_weights_or_sample(in_project)


def is_named(file: Path, parts: Set[str]) -> bool:
    """By those parts of paths: its name, its stem, its folder or a pattern."""
    return is_named_by_place(file, parts) or f"*{file.suffix}" in parts


def is_named_by_place(file: Path, parts: Set[str]) -> bool:
    return not parts.isdisjoint((file.name, file.stem, file.parent.name))


def is_text(file: Path) -> bool:
    return bool(_TEXT.search(file.name))


def is_weights_or_sample(file: Path) -> bool:
    return holds_weights(file) or is_sample(file)


def is_code(file: Path) -> bool:
    return bool(_CODE.search(file.name))


def may_hold_settings(file: Path) -> bool:
    return bool(_SETTINGS.search(file.name) or _TEXT.search(file.name))


def is_named_as_settings(in_project: Path) -> bool:
    return bool(_OF_SETTINGS.search(in_project.name) or _AMONG_SETTINGS.search(str(in_project)))


def holds_settings(in_project: Path) -> bool:
    """For a path from the project's root."""
    is_called_data = is_text(in_project) and _OF_DATA.search(str(in_project))
    is_data = _lies_among_inputs(in_project) or (is_called_data and not is_named_as_settings(in_project))
    return may_hold_settings(in_project) and not is_data


def holds_options(file: Path, in_project: Path) -> bool:
    """By its content, where only the folder speaks of data."""
    if is_called_input(Path(file.name)) or _OF_A_MODEL.search(file.stem):
        return False
    if file.suffix == ".txt":  # a whole program may lie under `samples/`
        return _has_only_assignments(file) and any(map(is_code, file.parent.iterdir()))
    return file.suffix == ".json" and not _AMONG_INPUTS.search(str(in_project)) and _has_keys_of_options(file)


def _has_only_assignments(file: Path) -> bool:
    lines = [line for line in short_text(file).splitlines() if line.strip()[:1] not in ("", "#", "[")]
    return bool(lines) and all(map(_ASSIGNMENT.fullmatch, lines))


def _has_keys_of_options(file: Path) -> bool:
    """As {"iou": 0.45} has."""
    try:
        fields = json.loads(short_text(file))
    except ValueError:
        return False
    if not isinstance(fields, dict):
        return False
    return 2 * sum(bool(_OF_AN_OPTION.search(key)) for key in fields) > len(fields)


def is_typed_by_hand(file: Path, in_project: Path) -> bool:
    """A short text of any other suffix, such as `.env` or a template, that is not called weights or input."""
    is_called_data = _OF_WEIGHTS.search(file.name) or _AMONG_INPUTS.search(str(in_project))
    return not (_has_known_suffix(file) or is_called_data or holds_inputs(in_project)) and bool(
        short_text(file)
    )


def is_model_as_text(file: Path, in_project: Path) -> bool:
    """Such as `models/trees.json`. Beside it may lie a threshold, which has far fewer fractions."""
    if not (is_text(file) and is_called_weights(in_project)) or is_named_as_settings(in_project):
        return False
    with file.open("rb") as content:
        return len(re.findall(rb"\d\.\d{4}", content.read(_LONGEST_TEXT_BYTES))) >= _FEWEST_WEIGHTS


def short_text(file: Path, most_bytes: int = _LONGEST_TEXT_BYTES) -> str:
    """Empty for a file that is long, or no text."""
    with suppress(InputError):
        return read_text(file, most_bytes)
    return ""
