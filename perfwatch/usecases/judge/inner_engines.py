"""Open a program's stages into the results of the models that they run."""

from contextlib import suppress

from msgspec.structs import replace

from perfwatch.errors import PerfwatchError
from perfwatch.gate.explain.ranking import latency_check
from perfwatch.gate.explain.stages import with_engines
from perfwatch.gate.judge import judge
from perfwatch.gate.series.replay import Replay
from perfwatch.gate.verdict import Comparison, Result
from perfwatch.history.store import History
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.workspace import Workspace


def with_inner_engines(workspace: Workspace, history: History, comparison: Comparison) -> Comparison:
    """Those models are judged between the same two commits, whether or not the command asked for them."""
    from perfwatch.usecases.judge.compare import replay_up_to

    program = comparison.result
    models = {change.model for change in program.changes if change.model}
    if not (models and program.head and program.head.commit and program.base and program.base.commit):
        return comparison
    engines = []
    with suppress(PerfwatchError):  # the program's verdict stands without them
        head, base = (history.load(side.run_ids[0]).commit for side in (program.head, program.base))
        ancestors = Ancestors(workspace, history, head, base)
        for model in sorted(models):
            found = history.runs([head.sha], history.current_names(model, None)[0], with_parts=True)
            runs = [run for run in found if not run.is_foreign(ancestors.in_ci)]
            # On a machine with a GPU, an engine on the CPU is stored under another device than the program.
            runs = [run for run in runs if run.series.gpu == program.gpu] or runs
            for series, replay in replay_up_to(ancestors, runs, {}).items():
                result = _judged(replay, history)
                engines.append((model, replace(result, **series._asdict())))
    return comparison._replace(result=with_engines(program, engines))


def _judged(replay: Replay, history: History) -> Result:
    """An unchanged engine explains nothing, whatever the machine did to its time."""
    result = judge(replay, len(replay.judged) - 1, lambda point: history.engine(point.run)).result
    latency = latency_check(result)
    if latency and all(case.is_unchanged for case in replay.judged[-1].cases):
        return replace(result, checks=(replace(latency, head=latency.base),))
    return result
