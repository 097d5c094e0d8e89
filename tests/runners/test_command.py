"""The `command` backend's sessions, on real programs."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from perfwatch.errors import UnavailableError
from perfwatch.runners.backends import open_runner
from tests.runners.models import Steps, job_for

HEAD = "import os, sys, time, perfwatch\n"
WRITE = "import json, os\njson.dump({}, open(os.environ['PERFWATCH_RESULT'], 'w'))\n"


def loaded(folder, program, command=f"{sys.executable} bench.py", **settings):
    (folder / "bench.py").write_text(program)
    job = job_for(folder, None, onnx=None, command=command, **settings)
    return open_runner(job, Steps()).load(job, folder, {})


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_a_function_gives_its_times_stages_and_first_outputs(tmp_path):
    program = """
import numpy as np
calls, ballast = np.zeros(1), np.ones(200 * 2**20, np.uint8)
def frame():
    print("a log line")
    with perfwatch.stage("infer", model="net"):
        time.sleep(0.002)
    calls[0] += 1
    return {"scores": calls, "labels": [3, 4]}
time.sleep(0.2)
perfwatch.benchmark(frame)
"""
    with loaded(tmp_path, HEAD + program) as session:
        timed = session.time(0, 7)
        assert (len(timed.samples_ms), min(timed.samples_ms) >= 2) == (7, True)
        profile, process = session.inspect().profile, session.process()
        assert (profile.names, profile.mean_ms[0] >= 2) == (("infer", "(in no stage)"), True)
        assert (200 < process.peak_memory_bytes / 2**20 < 300, process.first_answer_s >= 0.2) == (True, True)
        outputs = session.infer({})
    assert {name: array.tolist() for name, array in outputs.items()} == {"scores": [1], "labels": [3, 4]}


def test_the_programs_python_needs_no_perfwatch_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "env", symlinks=True)
    with loaded(tmp_path, HEAD + "perfwatch.benchmark(lambda: 2.5)", "env/bin/python bench.py") as session:
        assert session.infer({})["output"] == 2.5


def test_it_is_paused_between_rounds_and_nothing_outlives_it(tmp_path):
    program = """
import subprocess
helper = subprocess.Popen(["sleep", "1000"])
perfwatch.benchmark(lambda: helper.pid)
"""
    with loaded(tmp_path, HEAD + program) as session:
        helper = int(session.infer({})["output"])
        while state_of(helper) != "T":
            assert state_of(helper) in "RSD"
    assert not os.path.exists(f"/proc/{helper}") or state_of(helper) == "Z"


def test_a_paused_program_ends_when_perfwatch_is_killed(tmp_path):
    script = f"""
import os, pathlib
from tests.runners.test_command import HEAD, loaded
with loaded(pathlib.Path({str(tmp_path)!r}), HEAD + "held = open('held', 'w'); perfwatch.benchmark(int)"):
    os._exit(0)
"""
    os.mkfifo(tmp_path / "held")
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment):
        assert (tmp_path / "held").read_text() == ""  # the end of the pipe is the end of the program


def test_a_self_timed_program_is_asked_for_a_length_and_has_its_own_peak(tmp_path):
    result = '{"latency_ms": %s}'
    command = f"printf '{result}' $PERFWATCH_SECONDS >$PERFWATCH_RESULT"
    with loaded(tmp_path, "", command) as session:
        assert session.time(0.25, 1).samples_ms == [0.25]
        assert session.process().peak_memory_bytes < 20 * 2**20  # pytest's own is several times that


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("sys.exit('hunter2')", "exited with code 1"),
        ("print('hunter2', flush=True); os.abort()", "crashed (SIGABRT)"),
        ("print('hunter2')", "reported nothing"),
        ("calls = iter([1]); perfwatch.benchmark(lambda: next(calls))", "exited with code 1"),
        ("calls = [os._exit, int]; perfwatch.benchmark(lambda: calls.pop()(0))", "ended while its function"),
        ("perfwatch.benchmark(int); assert False, 'hunter2'", "exited with code 1"),
        ("perfwatch.benchmark(int); perfwatch.benchmark(float)", "more than once"),
        ("open(os.environ['PERFWATCH_RESULT'], 'w').write('hunter2')", "result file cannot be used"),
        ("open(os.environ['PERFWATCH_RESULT'], 'wb').write(bytes(9))", "result file"),
        (WRITE.format({"latency_ms": [9e6]}), "Write the times in milliseconds"),
    ],
)
def test_a_program_that_fails_or_talks_nonsense_gives_the_cause(tmp_path, program, cause):
    with pytest.raises(UnavailableError) as raised, loaded(tmp_path, HEAD + program) as session:
        session.time(0, 3)
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)
    if "'w'" not in program:
        assert ("hunter2" in raised.value.for_log) == ("hunter2" in program)


def test_a_command_that_is_not_there(tmp_path):
    with pytest.raises(UnavailableError, match="not found"), loaded(tmp_path, "", "./no-such-bench"):
        pass


def test_a_self_timed_program_that_ignores_the_rate_is_caught(tmp_path):
    program = WRITE.format({"latency_ms": [0.001] * 5000})
    with pytest.raises(UnavailableError, match="does not keep to 1 Hz"), loaded(tmp_path, program, rate_hz=1):
        pass
