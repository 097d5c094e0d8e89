"""Bring a stored run's JSON up to date. Records and the database's rows both hold it under `run`."""

from typing import Any

from perfwatch.history.sketches import figures_for_sketches


def to_format_3(holder: dict[str, Any]) -> dict[str, Any]:
    measurement = holder.get("run", {}).get("measurement", {})
    if measurement.get("outputs", {}).keys() & {"sketches", "reference_failure"}:
        measurement["outputs"] = figures_for_sketches(measurement["outputs"])
    if confirmation := holder.get("run", {}).pop("confirmation", None):
        holder["run"] |= _pairs_or_repeats(confirmation, measurement.get("tools", {}))
    return holder


def _pairs_or_repeats(confirmation: dict[str, Any], tools: dict[str, str]) -> dict[str, Any]:
    """Both sides ran in one process then, with the head's tools and plugins."""
    if not confirmation.get("base_run_id"):
        return {"repeats_ms": confirmation["head_ms"], "why_unpaired": confirmation.get("reason")}
    pairs = [
        {
            "base_run_id": pair["base_run_id"],
            "launches": [{"base_ms": pair["base_ms"], "head_ms": pair["head_ms"]}],
            "borrowed": sorted({"plugins", *tools}),
        }
        for pair in (confirmation, confirmation.get("anchor"))
        if pair
    ]
    return {"pairs": pairs}
