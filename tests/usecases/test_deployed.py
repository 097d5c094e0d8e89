"""Copies, streams and other ways of timing, from trtexec's logs to the verdict."""

import gzip
from pathlib import Path

import pytest

from tests.engine.synthetic import log_text
from tests.support import Repo, perfwatch

RELEASED = Path(__file__).parent / "released_logs"


def log(compute_ms, streams=1, qps=None, copies_ms=0, batch="Explicit", idle_ms=0, bindings=True):
    def figures(ms):
        return f"min = {ms} ms, max = {ms} ms, mean = {ms} ms, median = {ms} ms"

    lines = [
        "=== Inference Options ===",
        f"Batch: {batch}",
        f"Idle time: {idle_ms}ms",
        f"Inference Streams: {streams}",
        f"Data transfers: {'Enabled' if copies_ms else 'Disabled'}",
        "Spin-wait: Disabled",
        "=== Device Information ===",
        "Selected Device: NVIDIA L4",
        *["Input binding for x with dimensions 1x3x8x8 is created."] * bindings,
        "Starting inference",
        f"Throughput: {qps or 1000 / compute_ms} qps",
        f"Latency: {figures(compute_ms + copies_ms)}",
        f"GPU Compute Time: {figures(compute_ms)}",
    ]
    return log_text("\n".join(lines))


@pytest.mark.parametrize(
    ("case", "sides", "code", "said"),
    [
        ("inference_streams", "a.log b.log", 3, "streams: 1 and 4"),
        ("implicit_batch_logs", "a.log b.log", 3, "batch sizes: 1 and 8"),
        ("no_bindings_shapes", "a b", 3, "shapes: 1x3x128x128 and 1x3x256x256"),
        ("idle_time", "a.log b.log", 1, "idle_time_ms=0 → idle_time_ms=200"),
        ("enqueue_bound", "a.log b.log", 1, "measures the CPU. Time it with --useCudaGraph"),
        ("profile_warmup_spike", "a b", 1, "/a/Conv (0.4 ms) far above its median (0.1 ms)"),
        ("torch_tensorrt_trace", "a b", 1, "+100"),
    ],
)
def test_a_reported_case(shared, case, sides, code, said):
    finished = perfwatch("diff", *sides.split(), cwd=shared / f"reported/{case}")
    assert (finished.code, said in " ".join(finished.out.split())) == (code, True)


def test_a_plain_pass_doubts_no_single_layer(shared):
    finished = perfwatch("diff", "b", "b", cwd=shared / "reported/profile_warmup_spike")
    assert (finished.code, "its median" in " ".join(finished.out.split())) == (0, False)


def test_a_summary_says_that_the_host_was_the_limit(shared):
    said = [perfwatch("summary", shared / f"reported/enqueue_bound/{side}.log").err for side in "ab"]
    assert ["--useCudaGraph" in text for text in said] == [False, True]


@pytest.mark.parametrize(
    ("base", "head", "failed"),
    [
        (log(2, copies_ms=1), log(2, copies_ms=1.2), ["host_latency"]),
        (log(2, copies_ms=1), log(2, copies_ms=1.1), []),
        (log(2, copies_ms=1), log(3, copies_ms=1), ["latency"]),
        (log(2, copies_ms=1), log(1.5, copies_ms=1.5), []),
        (log(0.03, copies_ms=0.01), log(0.03, copies_ms=0.02), []),
        (log(2, copies_ms=1), log(2), []),
        (log(6, streams=4, qps=620), log(6, streams=4, qps=550), ["latency"]),
        (log(5, streams=4, qps=620), log(6.4, streams=4, qps=620), []),
    ],
    ids=range(8),
)
def test_the_deployed_figure_is_judged(tmp_path, base, head, failed):
    (tmp_path / "a.log").write_text(base)
    (tmp_path / "b.log").write_text(head)
    (tmp_path / "perfwatch.toml").write_text("models.net.data_transfers = true")
    assert perfwatch("diff", "a.log", "b.log", cwd=tmp_path).code == ("latency" in failed)
    finished = perfwatch("diff", "a.log", "b.log", "--model", "net", "--format", "json", cwd=tmp_path)
    checks = finished.json["results"][0]["checks"]
    assert ([check["rule"] for check in checks if check["status"] == "fail"], finished.code) == (
        failed,
        len(failed),
    )


def judged(repo, text, model="m"):
    repo.commit(files={"run.log": text})
    assert repo.perfwatch("ingest", "run.log", "--model", model).code == 0
    [result] = repo.perfwatch("compare", "--model", model, "--format", "json").json["results"]
    return result["verdict"]


@pytest.mark.parametrize(
    ("first", "other", "on_arrival"),
    [
        (log(2), lambda factor: log(6.4, streams=4, qps=620 / factor), "new"),
        (
            log(2, batch=1, bindings=False),
            lambda factor: log(7 * factor, qps=1111, batch=8, bindings=False),
            "fail",
        ),
    ],
    ids=["streams", "batch"],
)
def test_other_work_is_a_series_of_its_own(repo, first, other, on_arrival):
    verdicts = [judged(repo, text) for text in (first, other(1), other(1), other(1.2))]
    assert verdicts == ["new", on_arrival, "pass", "fail"]
    assert repo.perfwatch("report", "-o", "site").code == 0


@pytest.mark.parametrize("model", ["streams", "streams-and-times", "one-stream", "batch", "idle", "unbound"])
def test_reading_more_from_a_file_cuts_no_stored_series(tmp_path, model):
    """The history is the first release's `ingest` of each folder of the bundle, and is never rewritten."""
    Repo(tmp_path, init=False).git("clone", "-q", "-b", "main", RELEASED / "commits.bundle", "repo")
    repo = Repo(tmp_path / "repo", init=False)
    (repo.path / ".perfwatch").mkdir()
    database = gzip.decompress((RELEASED / "history.duckdb.gz").read_bytes())
    (repo.path / ".perfwatch/history.duckdb").write_bytes(database)
    stored = repo.git("rev-parse", "HEAD")
    repo.commit()
    assert repo.perfwatch("ingest", model, "--model", model, "--gpu", "L4").code == 0
    [result] = repo.perfwatch("compare", "--model", model, "--format", "json").json["results"]
    assert (result["verdict"], result["base"]["commit"]) == ("pass", stored)
    assert {check["status"] for check in result["checks"]} <= {"pass", "skipped"}
    assert len(repo.perfwatch("history", "--model", model, "--format", "json").json["series"]) == 1
