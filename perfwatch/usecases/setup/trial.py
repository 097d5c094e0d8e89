"""Take a small model through each backend that is here, as `run` would, and store nothing."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from perfwatch.backends import BACKENDS, BackendName
from perfwatch.engine.derive import derive
from perfwatch.errors import PerfwatchError
from perfwatch.runners.protocol import Job
from perfwatch.settings.model import ModelSettings
from perfwatch.usecases.measure.measurer import Measurer, prefixed
from perfwatch.usecases.setup.demo_model import make_model
from perfwatch.usecases.setup.doctor import Diagnosis, blank_job
from perfwatch.usecases.workspace import Workspace

_GPU_BATCH = 32  # so that the fastest GPU takes far longer than the launch does


class BackendTrial(Struct, frozen=True, kw_only=True):
    """What one backend gave, as far as it got."""

    backend: str
    device: str | None = None
    tools: dict[str, str] = {}
    mode: dict[str, str] = {}
    readings: dict[str, str | int | float] = {}
    disturbances: tuple[str, ...] = ()
    build_s: float | None = None
    latency_ms: float | None = None
    layers: int | None = None
    layer_sum_ms: float | None = None
    paired_ratio: float | None = None  # the engine's time over its own, timed alternately
    visible_slowdown: float | None = None  # the smallest that such a pair tells from noise, as a share
    error: str | None = None


def try_backends(
    workspace: Workspace,
    findings: Sequence[Diagnosis],
    say: Callable[[str], None],
    only: BackendName | None = None,
) -> list[BackendTrial]:
    working = {finding.name for finding in findings if finding.status == "ok"}
    blank, trials = blank_job(workspace), []
    for backend, known in BACKENDS.items():
        if only not in (None, backend) or "onnx" not in known.honours or not working.issuperset(known.needs):
            continue
        try:
            # In the cache, which a trtexec in a container can see too.
            with Measurer(workspace) as measurer, measurer.cache.scratch() as scratch:
                onnx = scratch / "model.onnx"
                onnx.write_bytes(make_model(blocks=4, batch=1 if known.device == "CPU" else _GPU_BATCH))
                job = replace(blank, model=ModelSettings(onnx=str(onnx), backend=backend))
                trial = _trial(measurer, job, prefixed(backend, say))
        except PerfwatchError as error:
            trial = BackendTrial(backend=backend, error=error.for_log)
        trials.append(trial)
    return trials


def _trial(measurer: Measurer, job: Job, say: Callable[[str], None]) -> BackendTrial:
    [head] = measurer.measure(job, say)
    measured, totals = head.measurement, derive(head.measurement).totals
    trial = BackendTrial(
        backend=measured.backend,
        device=measured.device.name,
        tools=measured.tools,
        mode=measured.mode,
        readings=measured.health.readings,
        disturbances=measured.health.disturbances,
        build_s=measured.build.build_s,
        latency_ms=totals.latency_ms,
        layers=totals.layers,
        layer_sum_ms=totals.layer_sum_ms,
        error=measured.profile_failure and f"profiling failed: {measured.profile_failure}.",
    )
    try:
        pair, health, *_ = measurer.pair(head, head, say)
    except PerfwatchError as error:
        say(error.for_log)
        return replace(trial, error=f"paired timing failed: {error}")
    finally:
        measurer.cache.discard(head.engine)  # the next checkup must build too
    ratio = pair.ratio
    return replace(
        trial,
        disturbances=tuple(dict.fromkeys(trial.disturbances + health.disturbances)),
        paired_ratio=ratio.value,
        visible_slowdown=max(ratio.high, 1 / ratio.low) - 1,
    )


def gpu_backends_ratio(trials: Sequence[BackendTrial]) -> float | None:
    """The tensorrt backend's time over trtexec's."""
    times = {trial.backend: trial.latency_ms for trial in trials}
    ours, theirs = times.get("tensorrt"), times.get("trtexec")
    return ours / theirs if ours and theirs else None


def findings_of(trials: Sequence[BackendTrial], threshold: float) -> list[Diagnosis]:
    """`threshold` is the latency rule's."""
    if not trials:
        return [Diagnosis("measuring", "fail", "no backend is here to measure with. Fix one of those above.")]
    findings = [_finding(trial, threshold) for trial in trials]
    if ratio := gpu_backends_ratio(trials):
        detail = f"tensorrt takes {ratio - 1:+.1%} against trtexec, each on an engine of its own"
        is_far = abs(ratio - 1) > threshold
        if is_far:
            detail += ". Check that both are the same TensorRT, and if so report it."
        findings.append(Diagnosis("agreement", "warn" if is_far else "ok", detail))
    return findings


def _finding(trial: BackendTrial, threshold: float) -> Diagnosis:
    if trial.error or trial.paired_ratio is None or trial.visible_slowdown is None:
        return Diagnosis(trial.backend, "fail", str(trial.error))
    in_layers = f", and {trial.layer_sum_ms:.3f} ms in {trial.layers} layers" if trial.layer_sum_ms else ""
    sentences = [
        f"{trial.latency_ms:.3f} ms{in_layers}. "
        f"Timed alternately with itself, it differs by {trial.paired_ratio - 1:+.2%}, "
        f"so a slowdown of {max(trial.visible_slowdown, 0.001):.1%} shows."
    ]
    if trial.visible_slowdown > threshold:
        sentences.append(
            f"That is above the threshold of {threshold:.0%}: raise `duration_s` under [runner]."
        )
    if trial.disturbances:
        sentences.append(
            f"A run would not be judged, since {' and '.join(trial.disturbances)}: "
            "fix that, or set `tolerate` under [runner]."
        )
    return Diagnosis(trial.backend, "warn" if sentences[1:] else "ok", " ".join(sentences))
