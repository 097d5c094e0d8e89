"""Large inputs, made by code and shaped like trtexec's exports of a quantized residual network."""

import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

HALF = "Channel major FP16 format where channel % 8 == 0"
INT8 = "Thirty-two wide channel vectorized row major Int8 format"
TACTIC = (
    "sm80_xmma_fprop_implicit_gemm_interleaved_i8i8_i8i32_f32_nchw_vect_c_32kcrs_vect_c_32"
    "_tilesize{}x64x64_stage3_tensor16x8x32"
)
STEPS = ("QuantizeLinear", "conv1/Conv", "conv2/Conv", "conv3/Conv", "Identity")
STAGES = ((64, 56), (128, 28), (256, 14), (512, 7))
RUNS_AN_ENGINE = 50
INFERENCES = 100  # real files hold thousands, which would flatter every ratio against json.load
Layer = dict[str, Any]


def make_layers(count: int, prefix: str = "/backbone", build: int = 0) -> list[Layer]:
    """Repeated blocks of a quantize, three convolutions and a no-op. Each build draws a few other tactics."""
    rng, layers = random.Random(build), []
    for position in range(count):
        block, step = divmod(position, 5)
        channels, side = STAGES[position * len(STAGES) // count]
        name = f"{prefix}/blocks.{block}/{STEPS[step]}"

        def tensor(at: int, form: str, dims: tuple[int, ...] = (8, channels, side, side)) -> Layer:
            return {
                "Name": f"{prefix}/tensor_{at}_output_0",
                "Location": "Device",
                "Dimensions": dims,
                "Format/Datatype": form,
            }

        layer: Layer = {
            "Name": name,
            "LayerType": ("Reformat", *["CaskConvolution"] * 3, "NoOp")[step],
            "Inputs": [
                tensor(position, INT8 if 1 <= step <= 3 else HALF),
                *[tensor(position - 3, HALF)] * (step == 3),
            ],
            "Outputs": [tensor(position + 1, INT8 if step < 3 else HALF)],
        }
        if step == 0:
            layer |= {"ParameterType": "Reformat", "Origin": "QDQ"}
        elif step < 4:
            kernel = 3 if step == 2 else 1
            layer |= {
                "ParameterType": "Convolution",
                "Kernel": [kernel] * 2,
                "PaddingMode": "kEXPLICIT_ROUND_DOWN",
                "PrePadding": [kernel // 2] * 2,
                "PostPadding": [kernel // 2] * 2,
                "Stride": [1, 1],
                "Dilation": [1, 1],
                "OutMaps": channels,
                "Groups": 1,
                "Weights": {"Type": "Int8", "Count": channels * channels * kernel * kernel},
                "Bias": {"Type": "Float", "Count": channels},
                "HasSparseWeights": 0,
                "Activation": "RELU",
                "HasBias": 1,
                "TacticName": TACTIC.format(rng.choice((128, 256)) if rng.random() < 0.1 else 192),
            }
        tactic_value = f"0x{random.Random(layer.get('TacticName', '')).getrandbits(64):016x}"
        layers.append(
            layer | {"TacticValue": tactic_value, "StreamId": 0, "Metadata": f"[ONNX Layer: {name}]"}
        )
    return layers


def write_layer_info(path: Path, layers: list[Layer]) -> None:
    bindings = [layers[0]["Inputs"][0]["Name"], layers[-1]["Outputs"][0]["Name"]]
    path.write_text(
        '{"Layers": [' + ",\n".join(map(json.dumps, layers)) + f'],\n"Bindings": {json.dumps(bindings)}}}'
    )


def write_timings(folder: Path, layers: list[Layer], seed: int, scale: float = 1.0) -> None:
    rng = random.Random(seed)
    scale *= rng.lognormvariate(0, 0.008)
    usual_ms = {"Reformat": 0.012, "CaskConvolution": 0.03, "NoOp": 0.0}
    means = [usual_ms[layer["LayerType"]] * scale * rng.uniform(0.95, 1.05) for layer in layers]
    total = sum(means)
    rows = (
        f', {{ "name" : "{layer["Name"]}", "timeMs" : {ms * INFERENCES:g}, "averageMs" : {ms:g}, '
        f'"medianMs" : {ms * rng.uniform(0.98, 1):g}, "percentage" : {100 * ms / total:g} }}\n'
        for layer, ms in zip(layers, means, strict=True)
    )
    (folder / "profile.json").write_text(f'[\n  {{ "count" : {INFERENCES} }}\n{"".join(rows)}]\n')
    inferences, now = [], 0.0
    for _ in range(INFERENCES):
        ms = 0.85 * total * rng.uniform(0.995, 1.005)
        stamps = {
            f"{edge}{part}Ms": now + ms * (edge == "end")
            for part in ("Enq", "H2d", "Compute", "D2h")
            for edge in ("start", "end")
        }
        fields = stamps | {"h2dMs": 0, "computeMs": ms, "d2hMs": 0, "latencyMs": ms}
        inferences.append("{ " + ", ".join(f'"{key}" : {value:g}' for key, value in fields.items()) + " }")
        now += ms
    (folder / "times.json").write_text("[\n  " + "\n, ".join(inferences) + "\n]\n")


def write_export(folder: Path, count: int, prefix: str = "/backbone", build: int = 0) -> Path:
    folder.mkdir(parents=True)
    layers = make_layers(count, prefix, build)
    write_layer_info(folder / "layers.json", layers)
    write_timings(folder, layers, seed=build)
    return folder


def write_exports_of_history(folder: Path, runs: int, count: int) -> None:
    """A folder a run. The engine is rebuilt now and then, and at times that is a step."""
    for run in range(runs):
        build, age = divmod(run + 1, RUNS_AN_ENGINE)  # so that the last run is of a new engine
        here = folder / str(run)
        here.mkdir(parents=True)
        if age == 0 or run == 0:
            layers = make_layers(count, build=build)
            write_layer_info(here / "layers.json", layers)
        else:
            os.link(folder / str(run - 1) / "layers.json", here / "layers.json")
        write_timings(here, layers, seed=run, scale=1.12 if build % 10 in (5, 6) else 1.0)


def make_repository(folder: Path, commits: int) -> list[str]:
    """Eight commits a day on `main`. Returns their ids, the oldest first."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    stream = "".join(
        f"commit refs/heads/main\ncommitter benchmarks <> {1_600_000_000 + number * 3 * 3600} +0000\n"
        f"data <<END\nChange {number}\nEND\n"
        for number in range(commits)
    )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream, text=True, check=True)
    return subprocess.check_output(["git", "rev-list", "--reverse", "main"], cwd=folder, text=True).split()
