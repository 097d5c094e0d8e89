"""What `run` reports, from the command line and from Python alike."""

from collections.abc import Sequence

from msgspec import Struct

from perfwatch.errors import InputError, UnavailableError
from perfwatch.metrics import Totals
from perfwatch.usecases.measure.models import ModelOutcome
from perfwatch.usecases.measure.record import Recorded


class MeasuredRun(Struct, frozen=True, kw_only=True):
    """Encoded as JSON, this is one of the `runs` that `run --format json` prints."""

    run_id: str
    model: str
    gpu: str
    backend: str
    shapes: str | None
    commit: str
    totals: Totals
    disturbances: tuple[str, ...]
    profile_failure: str | None

    @classmethod
    def of(cls, recorded: Recorded) -> "MeasuredRun":
        run = recorded.run
        return cls(
            run_id=recorded.run_id,
            **run.series._asdict(),
            commit=run.commit.sha,
            totals=recorded.engine.totals,
            disturbances=run.measurement.health.disturbances,
            profile_failure=run.measurement.profile_failure,
        )


def raise_failures(outcomes: Sequence[ModelOutcome]) -> None:
    """One error that names every model that failed."""
    models_by_cause: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.error:
            name = " at ".join(filter(None, (outcome.model, (outcome.commit or "")[:7])))
            models_by_cause.setdefault(outcome.error.message, []).append(name)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        message = "\n".join(f"{', '.join(models)}: {cause}" for cause, models in models_by_cause.items())
        kind = InputError if all(isinstance(error, InputError) for error in errors) else UnavailableError
        outside = "\n".join(dict.fromkeys(error.outside for error in errors))
        raise kind(message, outside) from errors[0]
