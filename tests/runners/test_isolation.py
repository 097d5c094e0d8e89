import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from perfwatch.errors import InputError, UnavailableError
from perfwatch.runners.build.prepare import prepare
from perfwatch.runners.child import isolation, processes
from perfwatch.runners.child.isolation import Child, run_isolated
from tests.runners.misbehaving import Hosted, misbehave
from tests.runners.models import job_for
from tests.support import ROOT


def have_ended(pids):
    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        return state.strip()[:1] not in ("", "Z")

    give_up = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < give_up:
        time.sleep(0.05)
    return not any(map(is_running, pids))


@pytest.fixture
def clocks(monkeypatch):
    """Lets a test use up the time limit at a moment of its choosing."""
    made = []
    monkeypatch.setattr(isolation, "Clock", lambda *given: made.append(processes.Clock(*given)) or made[-1])
    return made


def test_results_and_steps_come_back_and_prints_do_not(capfd, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit('imported from the checkout')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    steps = []
    assert list(run_isolated(misbehave, "well", 60, steps.append)) == ["first", "last"]
    assert (steps, capfd.readouterr()) == (["building"], ("", ""))


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("crash", UnavailableError, r"crashed \(SIGSEGV\) while building(?s:.*)last words"),
        ("killed", UnavailableError, "ran out of memory"),
        ("exit", UnavailableError, "exited with code 0 while building"),
        ("memory", UnavailableError, "ran out of memory"),
        ("bug", UnavailableError, "KeyError.*\n'oops'"),
        ("input", InputError, "^model.onnx: wrong$"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_earlier_results(how, kind, message):
    results = run_isolated(misbehave, how, 60, lambda step: None)
    assert next(results) == "first"
    with pytest.raises(kind, match=message) as raised:
        next(results)
    assert "Traceback" not in str(raised.value)
    assert 'File "' not in str(raised.value)


def test_a_hang_is_ended_with_all_that_it_started(clocks):
    results = run_isolated(misbehave, "hang", 60, lambda step: None)
    _, pids = next(results), next(results)
    clocks[0]._left_s = 0.1
    with pytest.raises(UnavailableError, match=r"gave up after 60 s, while building.*timeout_s"):
        next(results)
    assert have_ended(pids)


def test_waiting_for_the_gpu_does_not_count(clocks, monkeypatch):
    results = run_isolated(misbehave, "queue", 60, lambda step: None)
    assert [next(results), next(results), clocks[0].paused] == ["first", "queued", True]
    with monkeypatch.context() as patch:
        patch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))
        clocks[0].tick()
        clocks[0].paused = False
        patch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 7200))
        with pytest.raises(TimeoutError):
            clocks[0].tick()
    results.close()


def test_each_hosted_object_has_a_process_of_its_own(tmp_path):
    pids = []
    with Child(60, str) as child:
        for _ in range(2):
            child.host(Hosted, tmp_path / "closed")
            pids.append(child.ask("pid"))
            child.dismiss()
            assert (have_ended(pids), (tmp_path / "closed").read_text()) == (True, str(pids[-1]))
        child.host(Hosted, tmp_path / "closed")
        with pytest.raises(UnavailableError, match=r"crashed \(SIGSEGV\)"):
            child.ask("crash")
    assert pids[0] != pids[1]


def test_long_steps_show_signs_of_life(monkeypatch):
    monkeypatch.setattr(processes, "HEARTBEAT_S", 0)
    steps = []
    clock = processes.Clock(60, steps.append)
    clock.begin("building")
    clock.tick()
    assert steps[1].startswith("building (")


def test_a_killed_parent_leaves_nothing_on_the_gpu():
    script = (
        "from perfwatch.runners.child.isolation import run_isolated\n"
        "from tests.runners.misbehaving import misbehave\n"
        "for result in run_isolated(misbehave, 'hang', 60, str): print(*result, flush=True)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as parent:
        parent.stdout.readline()
        pids = list(map(int, parent.stdout.readline().split()))
        parent.kill()
    assert len(pids) == 2
    assert have_ended(pids)


TIDY = """
import os, signal, time
def tidy(*given):
    while os.getppid() == shell:
        time.sleep(0.01)
    open("tidied", "w").close()
    os._exit(0)
shell = os.getppid()
signal.signal(signal.SIGTERM, tidy)
with open("started", "w") as pipe:
    pipe.write(str(os.getpid()))
time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_prepare_is_asked_to_stop_and_has_time_after_its_shell_is_gone(tmp_path, number):
    (tmp_path / "tidy.py").write_text(TIDY)
    os.mkfifo(tmp_path / "started")
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup\n"
        "from perfwatch.runners.build.prepare import prepare\n"
        "from tests.runners.models import job_for\n"
        f"prepare(job_for({str(tmp_path)!r}, prepare={f'{sys.executable} tidy.py; true'!r}), str)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stderr=subprocess.DEVNULL) as parent:
        pid = int((tmp_path / "started").read_text())
        parent.send_signal(number)
    assert (have_ended([pid]), (tmp_path / "tidied").exists()) == (True, True)
    assert parent.returncode in (-number, 128 + number)


def test_prepare_runs_in_the_settings_folder(tmp_path):
    prepare(job_for(tmp_path, prepare="pwd -P > where"), str)
    assert Path((tmp_path / "where").read_text().strip()) == tmp_path.resolve()


def test_prepare_that_fails_or_hangs(tmp_path):
    with pytest.raises(UnavailableError, match=r"`prepare` exited with code 7(?s:.*)\nno token"):
        prepare(job_for(tmp_path, prepare="echo no token >&2; exit 7"), str)
    with pytest.raises(UnavailableError, match=r"did not finish in 0\.1 s"):
        prepare(job_for(tmp_path, machine={"timeout_s": 0.1}, prepare="sleep 600"), str)
