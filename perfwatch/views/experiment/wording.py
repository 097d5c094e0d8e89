"""What `try` found in words, as plain values for the terminal and Markdown to lay out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfwatch.backends import backend_named
from perfwatch.gate.experiment.findings import Builds, Findings, Variant, spelled
from perfwatch.views.text import UNKNOWN, counted, milliseconds, units
from perfwatch.views.verdict.wording import cause_label

AS_IT_STANDS = "as it stands"
_MOST_LAYERS = 10


class Table(NamedTuple):
    """The first column holds names."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[int]


def named_variants(found: Findings) -> list[tuple[str, Variant]]:
    builds = found.builds.variants if found.builds else ()
    return [(spelled(variant.settings) or AS_IT_STANDS, variant) for variant in found.variants] + [
        (f"build {number}", variant) for number, variant in enumerate(builds, 1)
    ]


def standing(found: Findings, variant: Variant) -> str:
    if variant.status == "failed":
        return "failed"
    if variant is found.variants[0]:
        return ""
    if variant is found.advised:
        return "best"
    if variant.accuracy == "fail":
        return "wrong"
    if variant.is_quicker:
        return "not advised" if variant.reason else "quicker"
    return "slower" if variant.is_slower else "no gain"


def ratio_words(variant: Variant) -> str:
    """`0.412 ±0.008`, by the wider side."""
    if not (variant.ratio and variant.ratio_low and variant.ratio_high):
        return UNKNOWN
    margin = max(variant.ratio_high - variant.ratio, variant.ratio - variant.ratio_low)
    return f"{variant.ratio:.3f} ±{margin:.3f}" if margin else "1"


def error_words(variant: Variant) -> str:
    error = variant.output_error
    if error is None or error >= 1e-5:
        return units.figure(error, "share")
    return "<0.001%" if error else "0"


def variants_table(found: Findings) -> Table:
    """A column that nothing is known of is left out."""
    named = named_variants(found)
    columns = {
        "Time ms": [milliseconds(variant.latency_ms) for _, variant in named],
        "Ratio": [ratio_words(variant) for _, variant in named],
        "Error": [error_words(variant) for _, variant in named],
        "Score": [units.figure(variant.score, "number") for _, variant in named],
        "Memory MiB": [units.figure(variant.device_memory_bytes, "bytes") for _, variant in named],
        "Size MiB": [units.figure(variant.engine_bytes, "bytes") for _, variant in named],
        "Build s": [units.figure(variant.build_s, "s") for _, variant in named],
    }
    known = {title: cells for title, cells in columns.items() if title == "Error" or set(cells) != {UNKNOWN}}
    rows = [
        [name, standing(found, variant), *(cells[at] for cells in known.values()), _cause(found, variant)]
        for at, (name, variant) in enumerate(named)
    ]
    return Table(["Variant", "Result", *known, "Main cause"], rows, list(range(2, 2 + len(known))))


def _cause(found: Findings, variant: Variant) -> str:
    if variant.cause == "same_kernel":  # a verdict would blame the machine, which a pair rules out
        return "the same kernels"
    return variant.root_cause or (cause_label(variant.cause, found.backend_name) if variant.cause else "")


def reasons(found: Findings) -> list[tuple[str, str]]:
    """Each variant that failed, is wrong or is quicker in vain, and why."""
    return [
        (name, variant.reason)
        for name, variant in named_variants(found)
        if variant.reason and (standing(found, variant) != "no gain" or variant.accuracy is None)
    ]


def headline(found: Findings) -> str:
    first, best = found.variants[0], found.advised
    if best and best.ratio:
        times = f"{milliseconds(first.latency_ms)} → {milliseconds(best.latency_ms)} ms"
        return f"Best: {spelled(best.settings)}, {times} ({best.ratio - 1:+.1%})"
    if first.status == "failed":
        return "The model as it stands could not be measured."
    if len(found.variants) == 1 and found.builds:
        return ""
    if not any(variant.status == "measured" for variant in found.variants[1:]):
        return "No variant was measured."
    return "Keep the model as it stands: no variant is safely quicker."


def builds_words(builds: Builds, backend: str | None) -> Iterator[str]:
    if builds.spread is not None:
        within = "" if builds.is_clear else ", which is within the uncertainty"
        layers = len(builds.other_tactics)
        tactics = f"{counted(layers, 'layer')} ran" if layers else "No layer ran"
        yield (
            f"The slowest build takes {builds.spread:.1%} longer than the quickest{within}. "
            f"{tactics} with other tactics than in build {builds.quickest}."
        )
    if builds.timing_cache:
        yield (
            f"The timing cache of build {builds.quickest} is in {builds.timing_cache}. "
            "Commit it, and name it as the model's `timing_cache`."
        )
    elif builds.other_tactics and backend_named(backend).has_tactics:
        yield "To give every runner the quickest build's kernels, add --save-timing-cache FILE."


def tactics_table(builds: Builds, backend: str | None) -> Table:
    rows = [
        [
            tactic.layer,
            _numbers(tactic.builds),
            milliseconds(tactic.delta_ms, signed=True),
            tactic.detail or cause_label(tactic.cause, backend),
        ]
        for tactic in builds.other_tactics[:_MOST_LAYERS]
    ]
    return Table(["Layer", "In builds", "Up to ms", "What differs"], rows, [2])


def _numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def notes_of(found: Findings) -> list[str]:
    untried = "; ".join(map(spelled, found.untried))
    return [f"The budget ran out before: {untried}.", *found.notes] if untried else list(found.notes)
