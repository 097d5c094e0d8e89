"""The cache keeps a few values of each matrix, which no record may hold, to compare with a later model's."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from perfwatch.engine.outputs import Outputs, Untrained
from perfwatch.engine.tensors.training import Probe, how_untrained
from perfwatch.runners.child.checkpoint_use import how_remade
from perfwatch.runners.output_store import OutputStore
from perfwatch.runners.protocol import Job
from perfwatch.runs.run import digest


class _KeptProbe(Struct, array_like=True):
    matrix_hash: str
    matrix_size: int
    matrix_rows: int
    fraction_bits: int | None
    rows: int
    values: bytes
    marks: bytes
    from_initial: float

    @classmethod
    def of(cls, probe: Probe) -> "_KeptProbe":
        matrix_hash, size, rows, bits, values, marks, from_initial = probe
        packed = values.astype(np.float32).tobytes()
        return cls(matrix_hash, size, rows, bits, len(values), packed, marks.tobytes(), from_initial)

    def unpacked(self) -> Probe:
        values = np.frombuffer(self.values, np.float32).reshape(self.rows, -1).astype(np.float64)
        marks = np.frombuffer(self.marks, np.uint32)
        return Probe(
            self.matrix_hash,
            self.matrix_size,
            self.matrix_rows,
            self.fraction_bits,
            values,
            marks,
            self.from_initial,
        )


class _KeptProbes(Struct):
    each: list[_KeptProbe]


def keep_probes(job: Job, weights_hash: str, probes: Iterable[Probe]) -> None:
    OutputStore(job.cache_dir).keep(_key(weights_hash), _KeptProbes(list(map(_KeptProbe.of, probes))))


def has_probes(job: Job, weights_hash: str) -> bool:
    return OutputStore(job.cache_dir).has(_key(weights_hash))


def untrained_change(job: Job, base: Outputs, head: Outputs) -> Untrained | None:
    """None also where the cache lacks either side's."""
    old, new = _probes(job, base), _probes(job, head)
    if not (old and new):
        return None
    with np.errstate(all="ignore"):
        return how_untrained(old, new) or how_remade(job, base, head, old, new)


def _probes(job: Job, outputs: Outputs) -> list[Probe]:
    kept = OutputStore(job.cache_dir).find(_key(outputs.weights_hash or ""), _KeptProbes)
    return [probe.unpacked() for probe in kept.each] if kept else []


def _key(weights_hash: str) -> str:
    return digest((weights_hash, "probes"))
