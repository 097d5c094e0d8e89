"""A verdict as annotations on the models' files."""

from collections.abc import Mapping

from perfwatch.gate.verdict import Verdict
from perfwatch.github.commands import Annotation, AnnotationLevel
from perfwatch.github.inputs import Inputs
from perfwatch.views.text import milliseconds, printable
from perfwatch.views.verdict.outline import Outline, outline_of

_MOST_OF_A_LEVEL = 9  # GitHub keeps ten a step, and one is left for trouble with the comment
_MOST_CAUSES = 3


def annotate(verdict: Verdict, inputs: Inputs, model_files: Mapping[str, str]) -> list[Annotation]:
    """The worst few. What does not fail the job is only a warning."""
    found = []
    for result in verdict.results:
        outline = outline_of(result, verdict.results, _MOST_CAUSES)
        if lines := _findings(outline):
            level: AnnotationLevel = "error" if inputs.fails(result.verdict) else "warning"
            title = f"perfwatch {result.verdict} {outline.label}".rstrip()
            found.append(Annotation(level, "\n".join(lines), title, model_files.get(result.model or "")))
    errors, warnings = (
        [annotation for annotation in found if annotation.level == level] for level in ("error", "warning")
    )
    return errors[:_MOST_OF_A_LEVEL] + warnings[:_MOST_OF_A_LEVEL]


def _findings(outline: Outline) -> list[str]:
    lines = [outline.reason] if outline.reason else []
    raised = [check for check in outline.checks if check.status in ("fail", "warn")]
    if not raised:
        return lines
    lines += [f"{check.rule}: {check.figures or check.note}" for check in raised]
    for group in outline.causes:
        cost = "" if group.delta_ms is None else f", {milliseconds(group.delta_ms, signed=True)} ms"
        lines.append(f"{group.label}{cost}: {printable(group.layers[0])}")
    return lines + [f"Try: {advice}" for advice in outline.advice[:1]]
