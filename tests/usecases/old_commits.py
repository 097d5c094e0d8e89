"""Histories of small models on the onnxruntime backend, on a machine whose times the test decides."""

from types import SimpleNamespace

import onnx
import pytest

from perfwatch.runners.child.side import SideProcess
from perfwatch.runners.ort.runner import OnnxRuntimeRunner, OnnxRuntimeSession
from perfwatch.runners.protocol import IN_PROCESS_PACE, Round
from perfwatch.usecases.measure.measurer import Measurer
from tests.runners import models

QUICK_PACE = IN_PROCESS_PACE._replace(turns=4, min_launches=3, max_launches=3, profiled_launches=1)
RUNNER = (
    "rules.reformat_time.level = 'off'\nrules.reformat_count.level = 'warn'\n"
    "[runner]\nwarmup_s = 0.001\nduration_s = 0.005\n"
)


def settings(more='onnx = "model.onnx"', name="net"):
    return f'{RUNNER}[models.{name}]\nbackend = "onnxruntime"\n{more}\n'


def model(ms, seed=0, count=1, batch=1):
    """It takes `ms` on the machine below."""
    return models.taking(ms, models.convolutions(count, (batch, 16, 8, 8), seed=seed))


class Machine:
    def __init__(self):
        self.slowness, self.builds, self.scatter = 1.0, 0, {}

    def time(self, session):
        ms = float(onnx.load_from_string(session._engine.read_bytes()).doc_string[1:-4])
        luck = self.scatter.get(ms, [1])
        session.turn = getattr(session, "turn", -1) + 1
        return Round([ms * self.slowness * luck[session.turn % len(luck)]] * 4, 1)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    made, build = Machine(), OnnxRuntimeRunner.build

    def counted(*arguments):
        build(*arguments)
        made.builds += 1

    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(OnnxRuntimeRunner, "build", counted)
    monkeypatch.setattr(OnnxRuntimeSession, "pace", QUICK_PACE)
    monkeypatch.setattr(OnnxRuntimeSession, "time", lambda session, *_: made.time(session))
    monkeypatch.setattr(SideProcess, "first_answer", lambda side: None)  # it is no turn
    # Or a busy machine would cut the turns short.
    monkeypatch.setattr("perfwatch.runners.child.turns.time", SimpleNamespace(monotonic=lambda: 0))
    without_children(monkeypatch)
    return made


def without_children(monkeypatch):
    monkeypatch.setattr(Measurer, "start_child", models.InlineChild)


def history(repo, times_ms):
    """A commit for each time, each with weights of its own. None is a model that does not build."""
    return [
        repo.commit(
            f"change {at}",
            {"perfwatch.toml": settings(), "model.onnx": model(ms, at) if ms else f"broken {at}"},
        )
        for at, ms in enumerate(times_ms)
    ]


def stored(repo, column="commit_sha"):
    return [row[column] for row in repo.perfwatch("sql", "FROM runs", "--format", "json").json]


def files_of(folder):
    """All but perfwatch's own, with git's index, refs and objects."""
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".perfwatch" not in path.parts
    }
