"""What a command, a tool or a server prints goes to the job's log, and is never stored or published."""

import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from perfwatch.errors import UnavailableError, explained
from perfwatch.runners.child.isolation import run_isolated
from perfwatch.usecases.setup.demo_model import make_model
from tests.github.team import DATA_BRANCH, Team
from tests.runners import models

MARKER = "s3cr3t-marker"


def settings(**tables):
    lines = ["runner.duration_s = 0.05", "runner.warmup_s = 0.01", 'runner.trtexec = "./trtexec"']
    for name, table in tables.items():
        table = {"onnx": "good.onnx", "backend": "onnxruntime"} | table
        lines += [f"models.{name}.{key} = {json.dumps(value)}" for key, value in table.items() if value]
    return "\n".join(lines)


def published(team, job, ended):
    """All but the log. A record is gzipped, and the database's text is read through SQL."""
    files = [path for folder in (job.home / "temp", job.trigger.artifacts) for path in folder.rglob("*")]
    found = {str(path): path.read_bytes() for path in files if path.is_file()}
    for path in team.origin.git("for-each-ref", DATA_BRANCH) and team.records():
        shown = ["git", "show", f"{DATA_BRANCH}:{path}"]
        found[path] = subprocess.check_output(shown, cwd=team.origin.path)
    found = {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in found.items()}
    texts = {name: data.decode(errors="replace") for name, data in found.items()}
    texts |= {"summary": ended.summary, "annotations": str(ended.commands), "comment": str(team.hub.comments)}
    for form in ("json", "junit", "markdown"):
        texts[form] = ended.checkout.perfwatch("compare", "--format", form).out
    return texts


def assert_only_in_the_log(team, job, ended, sources):
    assert [source for source in sources if f"{MARKER}-{source}" not in ended.log] == []
    assert [name for name, text in published(team, job, ended).items() if MARKER in text] == []


@pytest.mark.parametrize(
    ("event", "mode"), [("push", "gate"), ("pull_request", "gate"), ("pull_request", "try")]
)
def test_measuring(hub, corpus, event, mode):
    team = Team(hub, corpus)
    unknown = models.serialized([models.node(f"{MARKER}-onnxruntime", ["x"], ["y"])], {"x": [1, 4]})
    tables = {
        "prepared": {"prepare": f"echo {MARKER}-prepare; exit 7"},
        "built": {"onnx": "unknown.onnx"},
        "tool": {"backend": "trtexec", "prepare": "chmod +x trtexec"},
    }
    if mode == "gate":
        tables["scored"] = {"evaluate": f"echo {MARKER}-evaluate >&2; exit 1"}
        tables["program"] = {"command": f"echo {MARKER}-program; exit 1", "backend": "command", "onnx": None}
    files = {
        "perfwatch.toml": settings(**tables),
        "good.onnx": make_model(1),
        "unknown.onnx": unknown,
        "trtexec": f"#!/bin/sh\necho {MARKER}-trtexec; exit 1",
    }
    start = team.push()
    job = team.job(team.push(files) if event == "push" else team.pull_request(files, start=start.sha))
    ended = job.run(mode=mode)
    assert "`prepare` exited with code 7" in ended.summary
    assert bool(hub.comments) == (event == "pull_request")
    sources = ["prepare", "onnxruntime", "trtexec", *(["evaluate", "program"] if mode == "gate" else [])]
    assert_only_in_the_log(team, job, ended, sources)


def test_an_ingested_log_and_gits_hook(team, tmp_path):
    lines = ["&&&& RUNNING TensorRT.trtexec", f"[E] {MARKER}-log", "&&&& FAILED TensorRT.trtexec"]
    (tmp_path / "exports/broken").mkdir(parents=True)
    (tmp_path / "exports/broken/trtexec.log").write_text("\n".join(lines))
    (tmp_path / "exports/resnet").symlink_to(team.fast)
    job = team.job(team.push())
    hook = team.origin.path / "hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\necho {MARKER}-git; exit 1")
    hook.chmod(0o755)
    ended = job.run(ingest=tmp_path / "exports")
    assert "refused the push" in ended.summary
    assert_only_in_the_log(team, job, ended, ["log", "git"])


def test_an_s3_server(team, refusing_bucket):
    job = team.job(team.push(), **refusing_bucket)
    ended = job.run(ingest=team.fast, model="resnet", remote="s3://history/runs")
    assert "s3://history/runs" in ended.summary
    assert_only_in_the_log(team, job, ended, ["s3"])


@pytest.fixture
def refusing_bucket():
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            body = f"<Error><Code>AccessDenied</Code><Message>{MARKER}-s3</Message></Error>".encode()
            self.send_response(403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        server.shutdown()


def crashing(_, reporter):
    reporter.say(UnavailableError("a step failed.", MARKER).for_log)
    print(MARKER, file=sys.stderr, flush=True)
    os._exit(9)


def raising(_, reporter):
    raise RuntimeError(MARKER)


@pytest.mark.parametrize("task", [crashing, raising])
def test_a_child_process(task):
    with pytest.raises(UnavailableError) as raised:
        list(run_isolated(task, None, 60, lambda message: None))
    assert (MARKER in str(raised.value), MARKER in raised.value.for_log) == (False, True)


def test_an_error_that_is_raised_from_another_keeps_its_outside_text():
    inner = explained(RuntimeError(MARKER))
    with pytest.raises(UnavailableError) as raised:
        raise UnavailableError(f"at a commit: {inner}") from inner
    assert (MARKER in str(raised.value), MARKER in raised.value.for_log) == (False, True)
