"""Measuring again before failing, with real repositories and the onnxruntime backend."""

import shutil

import pytest

from perfwatch.engine.measurement import Health
from perfwatch.runners.child import tasks
from perfwatch.runners.ort.runner import OnnxRuntimeRunner, OnnxRuntimeSession
from perfwatch.runners.protocol import Pace, Round
from perfwatch.usecases.measure import confirm, rebuild
from perfwatch.usecases.measure import models as measure
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.workspace import Workspace
from tests.runners import models
from tests.runners.standins import machine, world
from tests.runs import check, verdict
from tests.support import Repo

FAST, SLOW = models.convolutions(1), models.convolutions(12)
# The layer profile is really timed, so no rule on it may decide.
RUNNER = "rules.reformat_time.level = 'off'\n[runner]\nwarmup_s = 0.001\nduration_s = 0.02\n"


def settings(more='onnx = "model.onnx"'):
    return f'{RUNNER}[models.net]\nbackend = "onnxruntime"\n{more}\n'


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(OnnxRuntimeRunner, "pace", Pace(rounds=2, turn_s=0.001, min_turns=12, max_turns=12))
    # An engine takes as long as it is large, so that the machine's noise decides nothing.
    monkeypatch.setattr(
        OnnxRuntimeSession, "time", lambda self, *_: Round([self._engine.stat().st_size / 1e4] * 4, 1)
    )
    for module in (confirm, measure, rebuild):
        monkeypatch.setattr(module, "run_isolated", models.inline)
    return tmp_path / "cache"


def run(repo, request=None):
    [outcome] = measure.measure_models(Workspace.discover(cwd=repo.path), request)
    assert outcome.failure is None
    return outcome.runs[0]


def pretend(monkeypatch, slower):
    """Whether like engines look slower, as noise can make them."""
    suspect = confirm.suspect
    monkeypatch.setattr(confirm, "suspect", lambda *given: suspect(*given)._replace(slower=slower))


def assert_paired_and_failed(repo, base, head):
    pair = head.run.confirmation
    assert (pair.base_run_id, pair.reason) == (base.run_id, None)
    assert sorted(pair.head_ms)[len(pair.head_ms) // 2] > 3 * sorted(pair.base_ms)[len(pair.base_ms) // 2]
    finished = repo.perfwatch("compare")
    assert (finished.code, "timed alternately" in finished.out) == (1, True)


def test_a_slowdown_is_timed_in_turns_with_the_cached_engine(repo, cache):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": FAST})
    base = run(repo)
    assert base.run.confirmation is None
    repo.commit(files={"model.onnx": SLOW})
    assert_paired_and_failed(repo, base, run(repo))


def test_an_unchanged_engine_is_not_timed_again(repo, cache):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": FAST})
    run(repo)
    repo.commit()
    assert run(repo).run.confirmation is None
    assert "unchanged" in repo.perfwatch("compare").out


def test_a_changed_engine_is_paired_if_that_needs_no_build(repo, cache, monkeypatch):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": FAST})
    base = run(repo)
    repo.commit(files={"model.onnx": models.convolutions(name="renamed", seed=1)})
    pretend(monkeypatch, slower=False)
    assert run(repo).run.confirmation.base_run_id == base.run_id
    shutil.rmtree(cache)
    assert run(repo).run.confirmation is None


@pytest.mark.parametrize(("slower", "code"), [(True, 3), (False, 0)])
def test_a_disturbed_pair_decides_nothing(repo, cache, monkeypatch, slower, code):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW})
    run(repo)
    repo.commit(files={"model.onnx": FAST})
    pretend(monkeypatch, slower)
    disturbed = tasks.Timed((9.0,), (1.0,), Health(disturbances=("another process was on the GPU",)))
    monkeypatch.setattr(tasks, "time_pair", lambda pair, reporter: [disturbed])
    run(repo)
    assert repo.perfwatch("compare").code == code


def test_the_baseline_is_rebuilt_by_its_own_settings_and_leaves_no_trace(repo, cache):
    old = settings('onnx = "old.onnx"\nprepare = "cp sources/a old.onnx"')
    repo.commit(files={"perfwatch.toml": old, "sources/a": FAST})
    base = run(repo)
    (repo.path / "old.onnx").unlink()
    shutil.rmtree(cache)
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW, "sources/a": b"gone"})
    index = (repo.path / ".git/index").read_bytes()

    assert_paired_and_failed(repo, base, run(repo))
    assert (repo.path / ".git/index").read_bytes() == index
    assert repo.git("status", "--porcelain") == ""
    assert list(cache.glob("scratch/*")) == []


def test_a_shallow_clone_fetches_the_baseline_of_a_model_named_on_the_command_line(repo, cache, tmp_path):
    repo.commit(files={"perfwatch.toml": RUNNER, "nets/net.onnx": FAST})
    base = run(repo, Request(repo.path / "nets/net.onnx", backend="onnxruntime"))
    repo.commit(files={"nets/net.onnx": SLOW})
    repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), tmp_path / "clone")
    clone = Repo(tmp_path / "clone", init=False)
    shutil.copytree(repo.path / ".perfwatch", clone.path / ".perfwatch")
    shutil.rmtree(cache)
    assert_paired_and_failed(
        clone, base, run(clone, Request(clone.path / "nets/net.onnx", backend="onnxruntime"))
    )


@pytest.mark.parametrize(
    ("today", "is_paired"), [(SLOW, False), (models.convolutions(seed=5), True)], ids=["another", "reseeded"]
)
def test_a_model_from_outside_git_must_be_the_one_measured_but_for_its_weights(
    repo, cache, tmp_path, today, is_paired
):
    (download := tmp_path / "download.onnx").write_bytes(FAST)
    repo.commit(files={"perfwatch.toml": settings(f'onnx = "net.onnx"\nprepare = "cp {download} net.onnx"')})
    run(repo)
    shutil.rmtree(cache)
    download.write_bytes(today)
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW})

    confirmation = run(repo).run.confirmation
    assert bool(confirmation.base_run_id) == is_paired
    if not is_paired:
        assert (len(confirmation.head_ms), "another model" in confirmation.reason) == (2, True)
    assert repo.perfwatch("compare").code == 1


def test_without_the_old_engine_the_new_one_is_timed_again_and_the_verdict_says_so(repo, cache):
    first = repo.commit(files={"perfwatch.toml": settings()})
    (repo.path / "model.onnx").write_bytes(FAST)
    run(repo)
    shutil.rmtree(cache)
    repo.commit()
    (repo.path / "model.onnx").write_bytes(SLOW)
    assert run(repo).run.confirmation.reason.startswith(f"{first[:7]}:model.onnx: no such file")
    finished = repo.perfwatch("compare")
    assert (finished.code, "measured again" in finished.out) == (1, True)


@pytest.mark.parametrize("backend", ["tensorrt", "trtexec"])
def test_gpu_backends_pair_too(backend, machines, trtexec, tmp_path, corpus):
    def perform(task, argument, case):
        trtexec.set(case=case)
        described = world.World(recording=str(corpus / f"resnet18-a100-{case}"))
        return machines.call(10, machine.perform, task, argument, described)[0][0]

    def measured(case, content, **more):
        job = models.job_for(tmp_path, content, {"trtexec": trtexec.command}, backend=backend, **more)
        return job, perform("measure", job, case)

    _, base = measured("qat-residual", models.like_resnet("batch"), shapes={"input.1": "32x3x224x224"})
    job, head = measured("qat", models.like_resnet(32), cuda_graph=False)
    engines = tasks.EnginesToTime(
        job, head, base.measurement, base.measurement.build.cache_key, profiles=True
    )
    timed = perform("time_pair", engines, "qat")
    own_ms = [sum(one.measurement.profile.mean_ms) for one in (base, head)]
    assert list(map(sum, timed.layers_ms)) == pytest.approx(own_ms, rel=1e-3)
    assert (min(timed.base_ms), min(timed.head_ms)) == pytest.approx((0.5458, 0.8826), rel=0.02)
    if backend == "trtexec":  # the baseline runs as it did then
        first, second, *_ = trtexec.calls("--exportTimes")
        assert {"--useCudaGraph", "--shapes=input.1:32x3x224x224"} <= set(first["words"])
        assert "--useCudaGraph" not in second["words"]


@pytest.mark.parametrize("major", [8, 10, 11])
def test_trtexec_is_launched_sparingly(repo, cache, trtexec, major):
    def land(model=None, **changes):
        repo.commit(files=model and {"model.onnx": model})
        trtexec.set(major, **changes)
        return run(repo), len(trtexec._calls.read_text().splitlines())

    text = f'[runner]\ntrtexec = {trtexec.command}\n[models.net]\nonnx = "model.onnx"\nbackend = "trtexec"\n'
    repo.commit(files={"perfwatch.toml": text})
    base, _ = land(models.like_resnet())
    assert land()[1] == 3
    head, launches = land(models.convolutions(2, (32, 3, 224, 224), "input.1"), slowdown=1.2)
    assert launches == 12
    assert head.run.measurement.paired_profiles.head_ms == head.run.measurement.profile.mean_ms
    assert head.run.measurement.timing.count == 2 * base.run.measurement.timing.count  # of its two turns
    code, result = verdict(repo)
    latency = check(result, "latency")
    assert (code, latency["measure"]) == (1, "paired_ms")
    assert latency["head"] / latency["base"] == pytest.approx(1.2)
