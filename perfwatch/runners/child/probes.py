"""The cache keeps a few values of each matrix, which no record may hold, to compare with a later model's."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from perfwatch.engine.outputs import Outputs, Untrained
from perfwatch.engine.tensors.training import Probe, how_untrained
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest


class _KeptProbes(Struct):
    each: list[
        tuple[str, int, int | None, int, bytes]
    ]  # as `Probe`, with the count of rows before the values


def keep_probes(job: Job, weights_hash: str, probes: Iterable[Probe]) -> None:
    each = [(*probe[:3], len(probe.values), probe.values.astype(np.float32).tobytes()) for probe in probes]
    OutputStore(job.cache_dir).keep(_key(weights_hash), _KeptProbes(each))


def has_probes(job: Job, weights_hash: str) -> bool:
    return OutputStore(job.cache_dir).has(_key(weights_hash))


def untrained_change(job: Job, base: Outputs, head: Outputs) -> Untrained | None:
    """None also where the cache lacks either side's."""
    old, new = _probes(job, base), _probes(job, head)
    with np.errstate(all="ignore"):
        return how_untrained(old, new) if old and new else None


def _probes(job: Job, outputs: Outputs) -> list[Probe]:
    kept = OutputStore(job.cache_dir).find(_key(outputs.weights_hash or ""), _KeptProbes)
    return [
        Probe(matrix_hash, size, bits, np.frombuffer(values, np.float32).reshape(rows, -1).astype(np.float64))
        for matrix_hash, size, bits, rows, values in (kept.each if kept else ())
    ]


def _key(weights_hash: str) -> str:
    return digest((weights_hash, "probes"))
