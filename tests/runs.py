"""Synthetic engines and runs, for tests of the gate and the history."""

import json

from msgspec.structs import replace

from perfwatch.engine.measurement import Build, Device, Health, Measurement, Profile, Timing
from perfwatch.runs.pair import Launch, Pair
from perfwatch.runs.run import Origin
from perfwatch.usecases.measure.record import Checkout, make_run, record
from perfwatch.usecases.workspace import Workspace


def tensor(name):
    return {"Name": name, "Dimensions": [1, 8, 16, 16], "Format/Datatype": "Row major linear FP32"}


def layer_info(reformats=0, names=("conv_a", "conv_b")):
    convolution = {
        "LayerType": "CaskConvolution",
        "ParameterType": "Convolution",
        "Kernel": [3, 3],
        "Groups": 1,
        "OutMaps": 8,
        "Weights": {"Type": "Float", "Count": 576},
        "Bias": {"Type": "Float", "Count": 8},
    }
    layers = [{"Name": name, **convolution} for name in names]
    layers += [
        {"Name": f"copy_{at}", "LayerType": "Reformat", "Origin": "REFORMAT"} for at in range(reformats)
    ]
    for at, layer in enumerate(layers):
        layer |= {"Inputs": [tensor(f"t{at}")], "Outputs": [tensor(f"t{at + 1}")]}
    return {"Layers": layers, "Bindings": ["t0", f"t{len(layers)}"]}


def measurement(ms=1.0, reformats_ms=(), layers_ms=1.0, engine=None, driver=None, disturbed=False, **fields):
    """Two convolutions that take `layers_ms` together, then a reformat for each of `reformats_ms`."""
    info = layer_info(len(reformats_ms))
    made = Measurement(
        layer_info=json.dumps(info),
        profile=Profile(
            names=tuple(layer["Name"] for layer in info["Layers"]),
            mean_ms=(layers_ms / 2, layers_ms / 2, *reformats_ms),
            iterations=100,
        ),
        timing=Timing(median_ms=ms) if ms else None,
        inputs={"t0": (1, 8, 16, 16)},
        device=Device(name="A100"),
        build=Build(engine_hash=engine),
        tools={"driver": driver or "550"} if engine or driver else {},
        health=Health(disturbances=("thermal throttling",) if disturbed else ()),
    )
    return replace(made, **fields)


def pair_with(base_run_id, base_ms, head_ms, borrowed=()):
    """Three launches that gave the same turns."""
    launch = Launch(base_ms=tuple(base_ms), head_ms=tuple(head_ms))
    return Pair(base_run_id=base_run_id, launches=(launch,) * 3, borrowed=borrowed)


def store(
    repo,
    ms=1.0,
    model="net",
    gpu=None,
    event="local",
    dirty=False,
    at="HEAD",
    pair=None,
    repeats=None,
    **measured,
):
    """Record a run at a commit, and return its id."""
    workspace = Workspace.discover(cwd=repo.path)
    branch = workspace.repository.branch() if at == "HEAD" else None
    checkout = Checkout(workspace.commit(at), Origin(event=event, dirty=dirty, branch=branch))
    run = make_run(workspace, model, measurement(ms, **measured), gpu, checkout)
    return record(workspace, replace(run, pairs=(pair,) if pair else (), **repeats or {})).run_id


def land(repo, ms=1.0, files=None, **run):
    """A new commit with a run. Returns the commit's id."""
    sha = repo.commit(f"{ms} ms", files)
    store(repo, ms, **run)
    return sha


def land_gain(repo, ms, files=None):
    """A quicker commit, measured twice so that it cannot be luck."""
    sha = land(repo, ms, files)
    store(repo, ms, layers_ms=1.001)
    return sha


def write_export(folder, ms=1.0, names=("conv_a", "conv_b")):
    """The three files that trtexec would write."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        {"name": name, "timeMs": 5 * ms, "averageMs": ms / 2, "medianMs": ms / 2, "percentage": 50}
        for name in names
    ]
    (folder / "layers.json").write_text(json.dumps(layer_info(names=names)))
    (folder / "profile.json").write_text(json.dumps([{"count": 10}, *rows]))
    (folder / "times.json").write_text(json.dumps([{"computeMs": ms, "latencyMs": ms}] * 10))
    return folder


def verdict(repo, *arguments, env=None):
    """`compare`'s exit code and its worst result."""
    done = repo.perfwatch("compare", *arguments, "--format", "json", env=env)
    assert done.out, done.err
    return done.code, next(iter(done.json["results"]), done.json)


def check(result, rule):
    return next(found for found in result["checks"] if found["rule"] == rule)


def failed_rules(result):
    return [found["rule"] for found in result["checks"] if found["status"] == "fail"]


def count_runs(repo, *arguments):
    done = repo.perfwatch("sql", "SELECT count(*) AS n FROM runs", "--format", "json", *arguments)
    assert done.code == 0, done.err
    return done.json[0]["n"]
