"""What the rules on outputs need beyond the comparison with the baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement
from perfwatch.engine.outputs import Differences, Outputs
from perfwatch.errors import PerfwatchError, explained
from perfwatch.gate.rules.accuracy import tolerance
from perfwatch.gate.rules.output_evidence import has_outputs, is_same_model, was_retrained, whole_comparison
from perfwatch.gate.rules.retraining import changed_files, has_other_weights
from perfwatch.metrics import RULES
from perfwatch.runners.child.side import Side
from perfwatch.runners.protocol import Say
from perfwatch.runs.run import Run
from perfwatch.usecases.measure.measurer import Measurer
from perfwatch.usecases.measure.outputs import with_baselines_outputs


class OutputEvidence(NamedTuple):
    measurer: Measurer
    head: Side
    say: Say
    paired: Callable[[Run, str], Run]  # with the stored run of that id

    def against_predecessor(self, run: Run, run_ids: Sequence[str], partner: str | None) -> Run:
        """Times are held against the slowest series that is gone, but outputs against the most alike."""
        if not (run_ids and has_outputs(run.measurement.outputs)):
            return run

        def distance(run_id: str) -> tuple[bool, ...]:
            old, new = self._load(run_id), run.measurement
            lengths = [sorted(dims[1:] for dims in side.inputs.values()) for side in (old, new)]
            is_retrained = was_retrained(old, new) is not False
            return is_retrained, lengths[0] != lengths[1], not is_same_model(old, new), run_id != partner

        nearest = min(run_ids, key=distance)
        return run if nearest == partner else _with_outputs(run, self._compared(run, nearest))

    def against_parent(self, run: Run, parent_id: str) -> Run:
        """For `compare HEAD~1` on a branch. Two distances from main do not tell that between them."""
        outputs = run.measurement.outputs
        if not (outputs and (outputs.baseline_error or 0) > RULES["outputs"].threshold):
            return run
        return _with_outputs(run, replace(outputs, parent=self._compared(run, parent_id).baseline))

    def against_accepted(self, run: Run, accepted: Mapping[str, str | None]) -> Run:
        """With the latest of those outputs that can meet today's. The history has the run of some."""
        outputs = run.measurement.outputs
        if not (outputs and outputs.figures):
            return run
        for key, run_id in reversed(list(accepted.items())):
            if differences := self._from_accepted(run, replace(outputs, baseline=None), key, run_id):
                return _with_outputs(run, replace(outputs, accepted=replace(differences, base=key)))
        return run

    def _from_accepted(self, run: Run, outputs: Outputs, key: str, run_id: str | None) -> Differences | None:
        from perfwatch.runners.child.baseline_outputs import against_baseline, figures_kept

        old = self._load(run_id).outputs if run_id else figures_kept(self.head.job, key)
        if not old or changed_files(old, outputs) or has_other_weights(old, outputs):
            return None
        if run_id:
            return whole_comparison(self._compared(run, run_id))
        try:
            return against_baseline(self.head.job, outputs, old, None)
        except Exception as error:  # it must not cost the run
            self.say(f"not compared with the accepted outputs: {explained(error).for_log}")
            return None

    def noting_a_repair(self, run: Run, partner: str | None, moves: Sequence[tuple[str, str]]) -> Run:
        """A fix moves the outputs as far as the fault did, but back to those from before it."""
        outputs, rule = run.measurement.outputs, RULES["outputs"]
        if not outputs:
            return run
        base = (partner and self._load(partner).outputs) or Outputs()
        is_revived = bool(base.void - outputs.void)  # NaN is no distance from anything
        if not (is_revived or (outputs.baseline_error or 0) > rule.threshold):
            return run
        if _is_repair(self._load(moves[0][1])):
            return _with_outputs(run, replace(outputs, undoes_repair=True))
        missed = []
        for right_id in self._before_faults(run.measurement, moves):
            differences = self._compared(run, right_id).baseline
            if differences is None or differences.error is None:
                break
            if differences.error <= tolerance(rule, derive(run.measurement)):
                return _with_outputs(run, replace(outputs, restores=right_id))
            missed.append(differences)
        return _with_outputs(run, replace(outputs, before_fault=missed[0])) if missed and is_revived else run

    def _before_faults(self, head: Measurement, moves: Sequence[tuple[str, str]]) -> Iterator[str]:
        """The run before each move, back to the last repair or retraining."""
        for right_id, wrong_id in moves:
            right, wrong = self._load(right_id), self._load(wrong_id)
            if _is_repair(wrong) or was_retrained(right, wrong) or was_retrained(wrong, head):
                return
            yield right_id

    def scored_again(self, run: Run) -> Run:
        assert run.measurement.score is not None
        try:
            score = replace(run.measurement.score, repeats=self.measurer.score_again(self.head, self.say))
        except PerfwatchError as error:
            self.say(f"could not be scored again: {error.for_log}")
            return run
        return replace(run, measurement=replace(run.measurement, score=score))

    def _compared(self, run: Run, run_id: str) -> Outputs:
        """With that run's outputs from the cache, else from a pair whose times are not kept."""
        assert run.measurement.outputs is not None
        alone = _with_outputs(run, replace(run.measurement.outputs, baseline=None))
        outputs = with_baselines_outputs(
            self.head.job, alone.measurement, self._load(run_id), None, self.say
        ).outputs
        if not (outputs and outputs.baseline):
            outputs = self.paired(alone, run_id).measurement.outputs
        assert outputs is not None
        return outputs

    def _load(self, run_id: str) -> Measurement:
        with self.measurer.workspace.history() as history:
            return history.load(run_id).measurement


def _is_repair(measured: Measurement) -> bool:
    return bool(measured.outputs and measured.outputs.restores)


def _with_outputs(run: Run, outputs: Outputs) -> Run:
    return replace(run, measurement=replace(run.measurement, outputs=outputs))
