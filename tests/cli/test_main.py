"""How the command behaves in a shell."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from filelock import FileLock

from perfwatch.cli.main import COMMANDS
from perfwatch.usecases.judge import compare
from tests.runs import land
from tests.support import PERFWATCH, perfwatch

NAMES = [name for section in COMMANDS.values() for name in section]


@pytest.fixture
def red(repo):
    land(repo, 1.0)
    land(repo, 2.0, reformats_ms=(0.5,))
    return repo


def on_a_terminal(repo, *arguments, **env):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*PERFWATCH, *arguments], cwd=repo.path, stdout=theirs, env=os.environ | {"NO_COLOR": ""} | env
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    process.wait()
    return shown.decode()


@pytest.mark.parametrize("name", NAMES)
def test_every_help_has_an_example(name):
    done = perfwatch(name, "--help")
    assert done.code == 0
    assert f"perfwatch {name}" in done.out.partition("Example")[2]


def test_a_mistyped_command_names_the_nearest():
    done = perfwatch("compair")
    assert done.code == 2
    assert "'compare'" in done.err


def test_an_internal_error_exits_3_and_shows_a_traceback_only_on_request(red, monkeypatch):
    monkeypatch.setattr(compare, "finish", lambda *given: 1 / 0)
    done = red.perfwatch("compare")
    assert (done.code, "Traceback" in done.err, "--debug" in done.err) == (3, False, True)
    for arguments in (("--debug", "compare"), ("compare", "--debug")):
        done = red.perfwatch(*arguments)
        assert (done.code, "Traceback" in done.err) == (3, True)


def test_colour_is_for_terminals_without_no_color(red):
    assert "\x1b[" in on_a_terminal(red, "compare")
    assert "\x1b[" not in on_a_terminal(red, "compare", NO_COLOR="1")
    assert "\x1b[" not in red.perfwatch("compare").out


@pytest.mark.parametrize("command", ["compare", "history", "backtest"])
def test_a_narrow_terminal_is_not_overrun(red, command):
    assert 0 < max(map(len, on_a_terminal(red, command, COLUMNS="60", NO_COLOR="1").splitlines())) <= 60


def test_the_verdict_is_utf8_whatever_the_code_page(red):
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*PERFWATCH, "compare"], cwd=red.path, capture_output=True, env=env)
    assert (done.returncode, done.stderr) == (1, b"")
    assert "→" in done.stdout.decode("utf-8")


@pytest.mark.parametrize("arguments", [("--help",), ("compare",), ("sql", "FROM range(50000)")])
def test_a_closed_pipe_is_silent_and_no_regression(red, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PERFWATCH, *arguments], cwd=red.path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    "query", [None, "SELECT sum(hash(range)) FROM range(100000000000)"], ids=["waiting", "in SQL"]
)
def test_ctrl_c_exits_130_without_a_traceback(red, query):
    interrupted = f"""
import os, signal, sys, threading, time, traceback, perfwatch.cli.main as m
def press_once_it_is_there():
    while not any(
        frame.f_code.co_name == {"query" if query else "acquire"!r}
        for frame, _ in traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    ):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press_once_it_is_there, daemon=True).start()
m.main()
"""
    with FileLock(red.path / (".perfwatch/history.duckdb.lock" if query is None else "unrelated.lock")):
        command = [sys.executable, "-c", interrupted, "sql", query or "FROM runs"]
        done = subprocess.run(command, cwd=red.path, capture_output=True, text=True, timeout=40)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")


@pytest.mark.parametrize(
    ("words", "offered"), [("perfwatch co", "compare"), ("perfwatch compare --format ju", "junit")]
)
def test_shell_completion(words, offered):
    env = {"_PERFWATCH_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert subprocess.check_output(PERFWATCH, env=os.environ | env, text=True).split() == [f"plain,{offered}"]


@pytest.mark.parametrize(
    ("arguments", "allowed"), [(("--help",), set()), (("compare",), {"duckdb", "msgspec"})]
)
def test_quick_commands_import_nothing_heavy(red, arguments, allowed):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "perfwatch", *arguments],
        cwd=red.path,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = {"duckdb", "msgspec", "onnx", "matplotlib", "jinja2", "wcwidth"}
    if sys.version_info >= (3, 11):  # DuckDB 1 imports these by itself
        heavy |= {"numpy", "pandas"}
    assert imported & heavy == allowed


def test_a_program_that_calls_the_command_keeps_its_own_exit_code_and_handlers(red):
    program = (
        "import atexit, sys, perfwatch.cli.main as m\n"
        "atexit.register(print, 'cleaned up')\n"
        "try: m.main()\n"
        "except SystemExit as leaving: sys.exit(40 + leaving.code)"
    )
    command = [sys.executable, "-c", program, "compare"]
    done = subprocess.run(command, cwd=red.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (41, "cleaned up")
