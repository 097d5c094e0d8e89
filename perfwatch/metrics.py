"""The table of totals and rules. Columns, settings, flags, JSON, SQL and plots all follow from it."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Struct

Level = Literal["off", "warn", "fail"]
Unit = Literal["ms", "count", "share", "bytes", "s", "ratio", "number", "qps"]
# What a rule is about. Slower layers explain the first two, and a quicker build is no remedy for "outputs".
Family = Literal["layers", "reformats", "outputs", "other"]
# They have noise, and say nothing of an unchanged engine or a busy machine.
TIMED_UNITS = ("ms", "s", "ratio", "qps")
RISING_UNITS = ("qps",)  # more is better, so a budget is the least that passes
# By MLPerf Inference's rule, so many inferences with none late show a 99th percentile, with 99% confidence.
P99_INFERENCES = 459
WHOLE_UNITS = ("count", "bytes")
DIFFERENCE_UNITS = ("share", "number")  # they may be 0 or below, so a ratio of two means nothing
SCALES = {"bytes": 2**20}  # people read and write MiB
MOST_DIFFERENCES = 50  # of a comparison of outputs, only the largest are kept
_TOLERANCES = {"FP32": 0.005, "FP16": 0.02, "BF16": 0.05, "FP8": 0.1, "INT8": 0.1, "FP4": 0.2, "INT4": 0.2}


class Rule(NamedTuple):
    name: str
    threshold: float
    level: Level
    unit: Unit = "ms"
    total: str | None = None  # the one that it judges
    is_optional: bool = False  # many runs lack its data, so a passing verdict does not list it as skipped
    by_precision: Mapping[str, float] = {}  # default thresholds, where they depend on the engine's types
    lenient_level: Level | None = None  # on weaker evidence, unless the settings give the rule a level
    family: Family = "layers"

    @property
    def leniently(self) -> "Rule":
        return self._replace(level=self.lenient_level or self.level)

    def at_level(self, level: Level) -> "Rule":
        return self._replace(level=level, lenient_level=None)


class Metric(NamedTuple):
    title: str
    unit: Unit
    rule: Rule | None = None  # objects when the total grows by more than the threshold
    observed: str | None = None  # where a measurement has it, as `timing.median_ms`; else `derive` counts it
    budget: str | None = None  # the setting that bounds it, with or without a baseline
    coverage: str | None = None  # of a cost: the total that, below 1, makes it a lower bound


class Totals(Struct, frozen=True, kw_only=True):
    layers: Annotated[int | None, Metric("Layers", "count")] = None
    params: Annotated[
        int | None, Metric("Parameters", "count", Rule("params", 0, "warn"), coverage="params_coverage")
    ] = None
    macs: Annotated[int | None, Metric("MACs", "count", coverage="cost_coverage")] = None
    flops: Annotated[
        int | None, Metric("FLOPs", "count", Rule("flops", 0, "warn"), coverage="cost_coverage")
    ] = None
    cost_coverage: Annotated[float | None, Metric("Cost coverage", "share")] = None
    reformat_count: Annotated[int | None, Metric("Reformats", "count")] = None
    reformat_ms: Annotated[float | None, Metric("Reformat time", "ms")] = None
    layer_sum_ms: Annotated[float | None, Metric("Sum of layer times", "ms")] = None
    latency_ms: Annotated[
        float | None, Metric("Latency", "ms", observed="timing.median_ms", budget="max_latency_ms")
    ] = None
    host_latency_ms: Annotated[
        float | None, Metric("Latency with copies", "ms", observed="timing.host_median_ms")
    ] = None
    interval_ms: Annotated[float | None, Metric("1 / throughput", "ms", observed="interval_ms")] = None
    params_coverage: Annotated[float | None, Metric("Parameter coverage", "share")] = None
    p99_ms: Annotated[
        float | None, Metric("99th percentile", "ms", observed="timing.p99_ms", budget="max_p99_ms")
    ] = None
    tail_ratio: Annotated[
        float | None,
        Metric("p99 / median", "ratio", Rule("p99", 0.20, "warn", family="other"), "timing.tail_ratio"),
    ] = None
    device_memory_bytes: Annotated[
        int | None,
        Metric(
            "Device memory",
            "bytes",
            Rule("device_memory", 0.10, "warn", family="other"),
            "build.device_memory_bytes",
            "max_device_memory_mib",
        ),
    ] = None
    engine_bytes: Annotated[
        int | None,
        Metric(
            "Engine size",
            "bytes",
            Rule("engine_size", 0.10, "warn", family="other"),
            "build.engine_bytes",
            "max_engine_mib",
        ),
    ] = None
    build_s: Annotated[
        float | None,
        Metric("Build time", "s", Rule("build_time", 1.0, "warn", family="other"), "build.build_s"),
    ] = None
    fp32_share: Annotated[float | None, Metric("MACs in FP32", "share")] = None
    quantized_share: Annotated[float | None, Metric("MACs in 8 bits or fewer", "share")] = None
    non_finite: Annotated[int | None, Metric("NaN and infinity", "count", observed="outputs.non_finite")] = (
        None
    )
    output_rms: Annotated[float | None, Metric("Outputs' RMS", "number", observed="outputs.rms")] = None
    reference_error: Annotated[
        float | None, Metric("Error against the reference", "share", observed="outputs.reference_error")
    ] = None
    score: Annotated[float | None, Metric("Score", "number", observed="score.value")] = None
    inferences: Annotated[int | None, Metric("Inferences timed", "count", observed="timing.count")] = None
    throughput_qps: Annotated[
        float | None,
        Metric("Throughput", "qps", observed="timing.throughput_qps", budget="min_throughput_qps"),
    ] = None
    peak_memory_bytes: Annotated[
        int | None,
        Metric(
            "Peak memory",
            "bytes",
            Rule("peak_memory", 0.10, "warn", family="other"),
            "process.peak_memory_bytes",
        ),
    ] = None
    first_answer_s: Annotated[
        float | None,
        Metric(
            "First answer", "s", Rule("first_answer", 0.50, "warn", family="other"), "process.first_answer_s"
        ),
    ] = None
    fallback_count: Annotated[int | None, Metric("Operators outside the provider", "count")] = None
    fallback_ms: Annotated[float | None, Metric("Time outside the provider", "ms")] = None
    partitions: Annotated[int | None, Metric("Partitions", "count")] = None
    baseline_error: Annotated[
        float | None,
        Metric("Outputs' distance from the baseline", "share", observed="outputs.baseline_error"),
    ] = None

    def is_lower_bound(self, total: str) -> bool:
        coverage = METRICS[total].coverage
        if coverage is None or getattr(self, total) is None:
            return False
        return (getattr(self, coverage) or 0) < 1


METRICS: dict[str, Metric] = {name: get_args(hint)[1] for name, hint in Totals.__annotations__.items()}
BUDGETS = {metric.budget: total for total, metric in METRICS.items() if metric.budget}

_ACCURACY = Rule(
    "accuracy", _TOLERANCES["FP32"], "fail", "share", "reference_error", True, _TOLERANCES, family="outputs"
)
# Those that are spelt out here need a function of their own in `gate.rules`.
RULES = {
    rule.name: rule
    for rule in (
        Rule("latency", 0.05, "fail", total="latency_ms"),
        # Its threshold is a share of the baseline's layer time.
        Rule("reformat_count", 0.01, "fail", "count", "reformat_count", family="reformats"),
        Rule("reformat_time", 0.20, "fail", total="reformat_ms", family="reformats"),
        Rule("fallback", 0, "fail", "count", "fallback_count", is_optional=True),
        Rule("host_latency", 0.05, "fail", total="host_latency_ms", is_optional=True, lenient_level="warn"),
        _ACCURACY,
        _ACCURACY._replace(name="outputs", total=None, lenient_level="warn"),
        Rule("score", 0.01, "fail", "number", "score", is_optional=True, family="outputs"),
        Rule("stalls", 0.25, "fail", "ratio", is_optional=True, lenient_level="warn"),
        Rule("drift", 0.10, "fail", lenient_level="warn"),
        Rule("layer_latency", 0.30, "warn"),  # a plain rebuild moves single layers by up to 27%
        *(
            metric.rule._replace(unit=metric.unit, total=name, is_optional=bool(metric.observed))
            for name, metric in METRICS.items()
            if metric.rule
        ),
        Rule("precision_share", 0.10, "warn", "share", is_optional=True),
        Rule("series", 0, "fail", lenient_level="warn"),
    )
}


def rules_of(*families: Family) -> frozenset[str]:
    return frozenset(name for name, rule in RULES.items() if rule.family in families)
