"""What `run` pairs, with real repositories and the onnxruntime backend."""

import random
import shutil

import pytest

from perfwatch.engine.measurement import Health
from perfwatch.runners.child import pairing
from perfwatch.runners.child.pairing import PairOrder, PairOutcome
from perfwatch.runners.ort.runner import OnnxRuntimeSession
from perfwatch.runners.protocol import Round
from perfwatch.usecases.measure import models as measure
from perfwatch.usecases.measure.jobs import Request
from perfwatch.usecases.measure.measurer import Measurer
from perfwatch.usecases.workspace import Workspace
from tests.runners import models
from tests.runners.standins import machine, world
from tests.runs import check, pair_with, verdict
from tests.support import Repo
from tests.usecases.old_commits import QUICK_PACE, without_children

FAST, SLOW = models.convolutions(1), models.convolutions(12)
# The layer profile is really timed, so no rule on it may decide.
RUNNER = "rules.reformat_time.level = 'off'\n[runner]\nwarmup_s = 0.001\nduration_s = 0.02\n"


def settings(more='onnx = "model.onnx"'):
    return f'{RUNNER}[models.net]\nbackend = "onnxruntime"\n{more}\n'


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFWATCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(OnnxRuntimeSession, "pace", QUICK_PACE)
    # An engine takes as long as it is large, so that the machine's noise decides nothing.
    monkeypatch.setattr(
        OnnxRuntimeSession, "time", lambda self, *_: Round([self._engine.stat().st_size / 1e4] * 4, 1)
    )
    without_children(monkeypatch)
    return tmp_path / "cache"


def run(repo, request=None):
    [outcome] = measure.measure_models(Workspace.discover(cwd=repo.path), request)
    assert outcome.failure is None
    return outcome.runs[0]


def assert_paired_and_failed(repo, base, head):
    [pair] = head.run.pairs
    assert (pair.base_run_id, pair.borrowed, head.run.why_unpaired) == (base.run_id, (), None)
    assert pair.ratio.value > 3
    finished = repo.perfwatch("compare")
    assert (finished.code, "timed alternately" in finished.out) == (1, True)


def test_a_slowdown_is_timed_in_turns_with_the_cached_engine(repo, cache):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": FAST})
    base = run(repo)
    assert base.run.pairs == ()
    repo.commit(files={"model.onnx": SLOW})
    assert_paired_and_failed(repo, base, run(repo))


def test_an_unchanged_engine_is_not_timed_again(repo, cache):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": FAST})
    run(repo)
    repo.commit()
    assert run(repo).run.pairs == ()
    assert "unchanged" in repo.perfwatch("compare").out


def test_a_changed_setup_is_paired_though_it_looks_no_slower(repo, cache):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW})
    base = run(repo)
    repo.commit(files={"model.onnx": models.convolutions(name="renamed", seed=1)})
    assert run(repo).run.pairs[0].base_run_id == base.run_id
    shutil.rmtree(cache)
    assert run(repo).run.pairs[0].base_run_id == base.run_id


def test_a_disturbed_pair_decides_nothing(repo, cache, monkeypatch):
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW})
    run(repo)
    repo.commit(files={"model.onnx": FAST})
    health = Health(disturbances=("another process was on the GPU",))
    disturbed = PairOutcome(pair_with("", [1.0], [9.0]), health)
    monkeypatch.setattr(Measurer, "pair", lambda *given: disturbed)
    run(repo)
    assert repo.perfwatch("compare").code == 3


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


@pytest.mark.parametrize("today", [SLOW, models.convolutions(seed=5)], ids=["another", "retrained"])
def test_a_model_from_outside_git_must_be_the_one_measured(repo, cache, tmp_path, today):
    (download := tmp_path / "download.onnx").write_bytes(FAST)
    repo.commit(files={"perfwatch.toml": settings(f'onnx = "net.onnx"\nprepare = "cp {download} net.onnx"')})
    run(repo)
    shutil.rmtree(cache)
    download.write_bytes(today)
    repo.commit(files={"perfwatch.toml": settings(), "model.onnx": SLOW})

    head = run(repo).run
    assert (head.pairs, len(head.repeats_ms), "another model" in head.why_unpaired) == ((), 2, True)
    assert repo.perfwatch("compare").code == 1


def test_without_the_old_engine_the_new_one_is_timed_again_and_the_verdict_says_so(repo, cache):
    first = repo.commit(files={"perfwatch.toml": settings()})
    (repo.path / "model.onnx").write_bytes(FAST)
    run(repo)
    shutil.rmtree(cache)
    repo.commit()
    (repo.path / "model.onnx").write_bytes(SLOW)
    assert run(repo).run.why_unpaired.startswith(f"{first[:7]}:model.onnx: no such file")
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
        return perform("measure", job, case)

    base = measured("qat-residual", models.like_resnet("batch"), shapes={"input.1": "32x3x224x224"})
    head = measured("qat", models.like_resnet(32), cuda_graph=False)
    outcome = perform("time_pair", PairOrder(base, head, models.InlineChild), "qat")
    own_ms = [sum(side.measurement.profile.mean_ms) for side in (base, head)]
    assert list(map(sum, outcome.layers_ms)) == pytest.approx(own_ms, rel=1e-3)
    assert (outcome.pair.base_ms, outcome.pair.ratio.value) == pytest.approx(
        (0.5458, 0.8826 / 0.5458), rel=0.02
    )
    assert (outcome.pair.borrowed, outcome.health.disturbances) == ((), ())
    if backend == "trtexec":  # each with its own flags
        of_base = {"--useCudaGraph", "--shapes=input.1:32x3x224x224"}
        flags = [of_base.intersection(call["words"]) for call in trtexec.calls("--exportTimes")[:2]]
        assert sorted(flags, key=len) == [set(), of_base]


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
    assert launches == 13
    assert head.run.measurement.paired_profiles.head_ms == head.run.measurement.profile.mean_ms
    assert head.run.measurement.timing.count == 2 * base.run.measurement.timing.count  # of its two turns
    code, result = verdict(repo)
    latency = check(result, "latency")
    assert (code, latency["measure"]) == (1, "paired_ms")
    assert latency["head"] / latency["base"] == pytest.approx(1.2)


def test_smaller_shapes_hide_no_slowdown(repo, cache, monkeypatch):
    def time(session, *_):
        return Round([session._engine.stat().st_size * session.inputs["x"][0] / 1e4] * 4, 1)

    monkeypatch.setattr(OnnxRuntimeSession, "time", time)
    for layers, batch in ((1, 8), (3, 1)):
        model = models.convolutions(layers, ("batch", 16, 8, 8), seed=layers)
        more = f'onnx = "model.onnx"\nshapes.batch = {batch}'
        repo.commit(files={"perfwatch.toml": settings(more), "model.onnx": model})
        run(repo)
    code, result = verdict(repo)
    assert (code, result["shapes"], check(result, "latency")["status"]) == (1, "1x16x8x8", "fail")


def test_either_side_may_load_first(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(pairing, "random", random.Random(0))
    assert {pairing._orders_by_chance()[0] for _ in range(20)} == {(0, 1), (1, 0)}
