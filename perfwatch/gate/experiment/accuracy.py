"""Whether a variant computes what the model does. The gate's own rules and tolerances decide."""

from typing import NamedTuple

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.engine.precision_mix import bits
from perfwatch.gate.experiment.findings import Accuracy, Varied
from perfwatch.gate.explain.precisions import asked_precisions, is_quantized
from perfwatch.gate.policy import Policy
from perfwatch.gate.rules.accuracy import check_finite, tolerance
from perfwatch.gate.rules.case import Layers
from perfwatch.gate.rules.output_evidence import findings_of, whole_comparison
from perfwatch.gate.rules.score import against_score

# These choose among kernels for the same arithmetic. Any other setting needs its outputs compared.
_SAME_ARITHMETIC = frozenset(
    (
        *("optimization_level", "tiling_optimization_level", "max_aux_streams", "workspace_mib", "sparsity"),
        *("timing_cache", "cuda_graph", "trtexec", "min_shapes", "opt_shapes", "max_shapes"),
        *("input_formats", "output_formats", "threads", "graph_optimization_level"),
    )
)
_SHARE_NOISE = 0.01
_PLACEHOLDERS = (
    "Its INT8 scales are placeholders, which are right for timing and wrong for results. "
    "Export the model with Q/DQ nodes, and try that file."
)


class AccuracyJudgement(NamedTuple):
    accuracy: Accuracy | None = None
    error: float | None = None
    limit: float | None = None
    objection: str | None = None


def judge_outputs(base: Engine, head: Engine, settings: Varied, policy: Policy) -> AccuracyJudgement:
    """A rule that is lowered or off for commits still holds here: nobody asked for a wrong engine."""
    if has_placeholder_scales(head):
        return AccuracyJudgement(objection=_PLACEHOLDERS)
    ours, theirs = (measured.measurement.outputs or Outputs() for measured in (base, head))
    if why := _why_not_compared(base, head, ours, theirs):
        is_risky = may_change_values(base, head, settings)
        return AccuracyJudgement(objection=f"Its outputs could not be compared: {why}." if is_risky else None)
    rule, differences = policy.rules["accuracy"]._replace(level="fail"), theirs.baseline
    before: dict[str, float] = {}
    if ours.reference and theirs.reference and not (ours.reference.failure or theirs.reference.failure):
        # It is not to blame for what the model as it stands gets wrong.
        before = {finding.name: finding.error for finding in findings_of(ours.reference, 0)}
        differences, room, against = theirs.reference, tolerance(rule, head), "the reference's"
    else:
        room, against = max(tolerance(rule, engine) for engine in (base, head)), "the model's"
    errors = {finding.name: finding.error for finding in findings_of(differences or Differences(), 0)}
    if (finite := check_finite(rule, theirs, ours)).fails_or_warns:
        why = f"Its outputs stray: {(finite.note or '').partition(', first at')[0].partition(';')[0]}."
        return AccuracyJudgement("fail", max(errors.values(), default=None), None, why)
    name = max(errors, key=lambda name: errors[name] - before.get(name, 0), default="")
    error, limit = errors.get(name, 0.0), before.get(name, 0) + room
    if error > limit:
        why = f"Its outputs are {error:.1%} from {against}, and the limit is {limit:.1%}."
        return AccuracyJudgement("fail", error, limit, why)
    return _with_score(AccuracyJudgement("pass", error, limit), Layers(base, head, ()), policy)


def _with_score(judged: AccuracyJudgement, both: Layers, policy: Policy) -> AccuracyJudgement:
    before, after = both.base.totals.score, both.head.totals.score
    if both.base.measurement.score and None in (before, after):
        return judged._replace(objection="`evaluate` gave no score to compare.")
    rule, score = policy.rules["score"]._replace(level="fail"), both.head.measurement.score
    if before is not None and score and against_score(rule, before, score).fails_or_warns:
        return judged._replace(accuracy="fail", objection=f"Its score is {after:g}, against {before:g}.")
    return judged


def _why_not_compared(base: Engine, head: Engine, ours: Outputs, theirs: Outputs) -> str | None:
    if not (ours.figures and theirs.figures):
        return ours.failure or theirs.failure or "there are none"
    has_reference = None not in (ours.reference_error, theirs.reference_error)
    if not (has_reference or whole_comparison(theirs) or ours is theirs):
        return (theirs.baseline and theirs.baseline.failure) or "it was fed other inputs"
    if has_placeholder_scales(base) and not has_reference:
        return "the model's own come from placeholder INT8 scales. Set `reference`"
    if all(output.is_blank or output.rms == 0 or output.broken_samples for output in ours.figures.values()):
        return "the model's own are constant, empty or not finite. Give real inputs with `input_data`"
    return None


def has_placeholder_scales(engine: Engine) -> bool:
    """INT8 was asked for, and neither Q/DQ nodes nor a calibration are known to give the scales."""
    options, graph = engine.measurement.build.options, engine.measurement.model_graph
    if "INT8" not in asked_precisions(options) or "calibration" in options:
        return False
    return not (graph and any(node.op.endswith("uantizeLinear") for node in graph.nodes))


def may_change_values(base: Engine, head: Engine, settings: Varied) -> bool:
    if not _SAME_ARITHMETIC.issuperset(settings):
        return True
    # An input or an output may take a float type that the engine computes in already.
    formats = (*settings.get("input_formats", ()), *settings.get("output_formats", ()))
    types = {written.partition(":")[0].upper() for written in formats}
    used = base.macs_by_type
    if any(is_quantized(dtype) or (bits(dtype) == 16 and dtype not in used) for dtype in types):
        return True
    return (head.totals.fp32_share or 0) < (base.totals.fp32_share or 0) - _SHARE_NOISE
