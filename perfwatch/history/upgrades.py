"""Bring a stored run's JSON up to date. Records and the database's rows both hold it under `run`."""

from typing import Any

from perfwatch.history.sketches import figures_for_sketches


def to_format_3(holder: dict[str, Any]) -> dict[str, Any]:
    measurement = holder.get("run", {}).get("measurement", {})
    if measurement.get("outputs", {}).keys() & {"sketches", "reference_failure"}:
        measurement["outputs"] = figures_for_sketches(measurement["outputs"])
    return holder
