"""The `accuracy` rule: outputs are finite, and near the reference's. Like a budget, it needs no baseline."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from perfwatch.engine.derive import Engine
from perfwatch.engine.outputs import Outputs, counterparts
from perfwatch.gate.explain.precisions import asked_precisions
from perfwatch.gate.rules.case import MissingData, against, skipped
from perfwatch.gate.rules.output_evidence import (
    describe_worst,
    findings_of,
    has_outputs,
    how_to_get_outputs,
    same_inputs,
    what_changed,
    whole_comparison,
)
from perfwatch.gate.series.standing import Standing
from perfwatch.gate.verdict import Check
from perfwatch.metrics import Rule
from perfwatch.settings.accepted import Allowance

NON_FINITE = "non_finite"
# Where values overflow already, a rebuild moves their number a little.
_NON_FINITE_GROWTH = 1.1


def check_accuracy(
    rule: Rule, head: Engine, base: Engine | None, standing: Sequence[Standing] = ()
) -> Check | None:
    """None where there is nothing to say."""
    outputs, earlier = head.measurement.outputs, base.measurement.outputs if base else None
    if not (outputs and outputs.figures):
        if has_outputs(earlier):
            raise MissingData(how_to_get_outputs(earlier))
        return skipped(rule, "there are no outputs") if base else None
    why = what_changed(base.measurement, head.measurement) if base else None
    is_news = not (earlier and earlier.non_finite)
    finite = _with_acceptance(check_finite(rule, outputs, earlier, why if is_news else None), standing)
    reference = outputs.reference
    if finite.fails_or_warns or (reference and reference.failure):
        return finite
    if not reference:
        if earlier and earlier.reference:
            raise MissingData(
                "The baseline has a `reference`, but the new run has none. "
                "If it was removed on purpose, lower `accuracy` to `warn` for this commit."
            )
        return finite
    limit = tolerance(rule, head)
    findings = [
        finding
        for finding in findings_of(reference, limit)
        if not (finite.accepted and finding.name in reference.non_finite)
    ]
    error = findings[0].error if findings else 0.0
    basis = f"the default for {coarsest_type(rule, head)}" if rule.by_precision else "as set"
    notes = [describe_worst(findings, limit, "from the reference"), f"the tolerance is {basis}"]
    check = against(rule, None, error, limit, *notes, why if error > limit else None)
    check = _with_acceptance(replace(check, outputs=tuple(findings)), standing)
    return finite if finite.accepted and not (check.fails_or_warns or check.accepted) else check


def tolerance(rule: Rule, engine: Engine) -> float:
    return rule.by_precision.get(coarsest_type(rule, engine), rule.threshold)


def coarsest_type(rule: Rule, engine: Engine) -> str:
    """Among the types that it multiplies in, else those that its build allowed; and those in its model."""
    measured = engine.measurement
    types = set(engine.macs_by_type) if engine.totals.cost_coverage == 1 else None
    types = types or {*engine.macs_by_type, *asked_precisions(measured.build.options)}
    if outputs := measured.outputs:
        types.update(outputs.model_types)
        if any(output.dtype == "float16" for output in outputs.figures.values()):
            types.add("FP16")
    return max(sorted(types), key=lambda dtype: rule.by_precision.get(dtype, 0), default="FP32")


def check_finite(rule: Rule, head: Outputs, base: Outputs | None, why: str | None = None) -> Check:
    """No sample's output may be NaN throughout, and none may have more NaN or infinity than it had."""
    rule, broken = rule._replace(unit="count"), list(_broken(head, base))
    if not broken:
        return against(rule, None, head.non_finite or 0, head.non_finite or 0, measure=NON_FINITE)
    name, output = max(((name, head.figures[name]) for name in broken), key=lambda named: named[1].non_finite)
    kind = "NaN" if not output.inf_count else "NaN or infinite" if output.nan_count else "infinite"
    note = f"{output.non_finite:,} of {output.count:,} values of {name[:80]} are {kind}"
    for differences in (head.reference, head.baseline):
        if differences and name in differences.non_finite and name in differences.by_output:
            note += f", first at {differences.by_output[name].where}"
            break
    others = f"so are values of {len(broken) - 1} more" if len(broken) > 1 else None
    total = head.non_finite or 0
    allowed = total - sum(head.figures[name].non_finite for name in broken)
    return against(rule, None, total, allowed, note, others, why, measure=NON_FINITE)


def _broken(head: Outputs, base: Outputs | None) -> Iterator[str]:
    whole, before = whole_comparison(head), {}
    if base and has_outputs(base) and same_inputs(base, head):
        names = counterparts(
            *({name: own.shape for name, own in side.figures.items()} for side in (base, head))
        )
        before = {new: base.figures[old] for old, new in names.items()}
    for name, output in head.figures.items():
        if whole and name not in whole.added:
            was, now = whole.non_finite.get(name, (0, 0))
            has_grown = now > was * _NON_FINITE_GROWTH
        elif old := before.get(name):
            # -inf may stand where a mask's fill did.
            infinite = max(old.inf_count, min(old.fill_count, output.fill_count)) * _NON_FINITE_GROWTH
            has_grown = output.nan_count > old.nan_count * _NON_FINITE_GROWTH or output.inf_count > infinite
        else:
            has_grown = bool(whole or before) and output.non_finite > output.fill_count
        if output.non_finite and (output.broken_samples or has_grown):
            yield name


def allowance_for_accuracy(check: Check, rule: Rule, head: Engine) -> Allowance:
    """Absolute, and for each output, so that none hides behind another's error."""
    if check.measure == NON_FINITE:
        return Allowance(base=0, ceiling=int((check.head or 0) * _NON_FINITE_GROWTH), measure=NON_FINITE)
    room = tolerance(rule, head)
    ceilings = {
        finding.name: float(f"{finding.error + room:.6g}")
        for finding in check.outputs
        if finding.error > room
    }
    return Allowance(base=0, ceiling=max(ceilings.values()), outputs=ceilings)


def _with_acceptance(check: Check, entries: Sequence[Standing]) -> Check:
    """Any entry in the check's measure may cover it. Else the latest tells by how much it does not."""
    is_count = check.measure == NON_FINITE
    checks = [
        _under(check, standing)
        for standing in entries
        if check.fails_or_warns and (standing.allowed.measure == NON_FINITE) == is_count
    ]
    return next((own for own in checks if own.accepted), checks[-1] if checks else check)


def _under(check: Check, standing: Standing) -> Check:
    entry, allowed, room = standing.entry, standing.allowed, check.limit or 0
    ceiling = allowed.ceiling
    if standing.least is not None:
        is_count = check.measure == NON_FINITE
        ceiling = min(
            ceiling, int(standing.least * _NON_FINITE_GROWTH) if is_count else standing.least + room
        )
    beyond = f"beyond what still stands of the acceptance for: {entry.reason}"
    for finding in check.outputs:
        if finding.error > (limit := max(min(allowed.ceiling_of(finding.name), ceiling), room)):
            note = describe_worst([finding], limit, "from the reference")
            return replace(check, head=finding.error, limit=limit, note=f"{note}; {beyond}")
    if (check.head or 0) > ceiling:
        return replace(check, limit=max(ceiling, room), note=f"{check.note}; {beyond}")
    note = f"accepted{f' by {entry.by}' if entry.by else ''}: {entry.reason}"
    return replace(check, status="pass", limit=ceiling, note=note, accepted=True)
