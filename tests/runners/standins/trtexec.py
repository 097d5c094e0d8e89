"""A trtexec that takes the flags of one version, and replays a recording. Usage: SETUP.json ARGUMENT...

The flags, defaults and messages are those of samples/common/sampleOptions.cpp and samples/trtexec/trtexec.cpp
in NVIDIA/TensorRT, at 8.6.1, 10.16 and 11.1.
"""

import json
import os
import sys
from pathlib import Path

ALWAYS = """onnx saveEngine loadEngine timingCacheFile profilingVerbosity skipInference device staticPlugins
    dynamicPlugins useDLACore allowGPUFallback shapes minShapes optShapes maxShapes inputIOFormats
    outputIOFormats noTF32 memPoolSize builderOptimizationLevel warmUp duration iterations loadInputs
    exportTimes exportProfile exportLayerInfo useCudaGraph useSpinWait noDataTransfers separateProfileRun
    verbose sparsity maxAuxStreams infStreams dumpProfile exportOutput dumpRawBindingsToFile"""
LAYER_FLAGS = " precisionConstraints layerPrecisions"
ONLY = {
    8: "fp16 int8 fp8 best calib workspace buildOnly explicitBatch nvtxMode" + LAYER_FLAGS,
    10: "fp16 int8 fp8 best calib bf16 int4 stronglyTyped useProfile tilingOptimizationLevel" + LAYER_FLAGS,
    11: "stronglyTyped useProfile noCudaGraph noSpinWait includeDataTransfers tilingOptimizationLevel",
}
CAPTURE_ERROR = (
    "Error[1]: [executionContext.cpp::handleTrainStationRunnerPhase1::146] Error Code 1: "
    "Cuda Runtime (operation not permitted when stream is capturing)"
)
VERSIONS = {8: ("v8601]", "8.6.1"), 10: ("v101600] [b72]", "10.16.0"), 11: ("v110100] [b106]", "11.1.0")}

setup = json.loads(Path(sys.argv[1]).read_text())
major, words = setup["major"], sys.argv[2:]
version = [major, setup.get("build_number")]
pairs = [word.removeprefix("--").partition("=")[::2] for word in words]
given = dict(pairs)


def banner(state):
    print(
        f"&&&& {state} TensorRT.trtexec [TensorRT {VERSIONS[major][0]} # trtexec {' '.join(words)}",
        flush=True,
    )


def log(*lines, level="I"):
    for line in lines:
        print(
            f"[01/02/2026-03:04:05] [{level}] {line}",
            file=sys.stdout if level == "I" else sys.stderr,
            flush=True,
        )


def fail(message, with_banner=True):
    log(message, level="E")
    if with_banner:
        banner("FAILED")
    sys.exit(1)


def check_options():
    seen = set()
    for name, value in pairs:
        if name not in f"{ALWAYS} {ONLY[major]}".split() or (name in seen and not name.endswith("Plugins")):
            fail(f"Unknown option: --{name} {value}", with_banner=major < 11)
        seen.add(name)
        if name.endswith("IOFormats") and (":" in value) == (major >= 11):
            fail(f"Invalid {'TensorFormat' if major >= 11 else 'IOFormat'} {value}", with_banner=major < 11)
    assert given.get("memPoolSize", "workspace:1").removeprefix("workspace:").isdigit()


def named(flag):
    items = (item.rpartition(":") for item in given.get(flag, "").split(",") if item)
    return {name.strip("'"): value for name, _, value in items}


def no_gpu():
    print("Cuda failure: no CUDA-capable device is detected", file=sys.stderr)
    sys.exit(1)


def describe(mode):
    if major == 10 and not setup["gpu"]:  # from 10.7, reading the options asks for the device
        no_gpu()
    log(
        "=== Model Options ===",
        f"Format: {'ONNX' if 'onnx' in given else '*'}",
        f"Model: {given.get('onnx', '')}",
    )
    log("=== Build Options ===", f"Precision: FP32{'+FP16' * ('fp16' in given)}")
    log("=== System Options ===", f"DLACore: {given.get('useDLACore', '')}")
    log("=== Inference Options ===", "Batch: Explicit", f"Inference Streams: {given.get('infStreams', 1)}")
    if major >= 10:
        log(f"Optimization Profile Index: {given.get('useProfile', 0)}")
    log(*(f"{label}: {'Enabled' if on else 'Disabled'}" for label, on in mode.items()))
    log("=== Reporting Options ===", "")
    if not setup["gpu"]:
        no_gpu()
    log("=== Device Information ===", f"Selected Device: {setup['gpu']}")
    if major >= 10:
        log(f"Selected Device UUID: {setup['uuid']}")
    log("Compute Capability: 8.0", "SMs: 108", "Application Memory Clock Rate: 1.512 GHz", "")
    log(f"TensorRT version: {VERSIONS[major][1]}")


def export(flag, recording, suffix):
    if flag in given:
        Path(given[flag]).write_bytes(next(Path(recording).glob(f"*.{suffix}.json")).read_bytes())


def build():
    if setup["build_error"]:
        fail(setup["build_error"])
    assert Path(given["onnx"]).is_file()
    assert given["profilingVerbosity"] == "detailed"
    kept = Path(given["timingCacheFile"])
    if kept.is_file() and kept.read_text().replace("timed;", ""):
        if major == 8:
            fail("TimingCache creation failed")
        log("[TRT] The timing cache will not be used!", level="W")
    slowdown = {"slowdown": setup["slowdown"]} if "slowdown" in setup else {}
    # What a flag does to the engine, and what the builder draws where no timing cache decides.
    effects = [effect for word, effect in setup.get("effects", {}).items() if f"--{word}" in words]
    timed = kept.read_text().count("timed;") if kept.is_file() else 0
    draw = timed or Path(setup["calls"]).read_text().count("--saveEngine")
    engine = {"recording": setup["recording"], "version": version} | slowdown
    for effect in effects + setup.get("draws", [])[draw - 1 : draw]:
        engine |= effect | {"slowdown": engine.get("slowdown", 1) * effect.get("slowdown", 1)}
    if engine.get("crashes"):
        os.abort()
    Path(given["saveEngine"]).write_text(json.dumps(engine))
    with open(given["timingCacheFile"], "a") as cache:
        cache.write("timed;" * (draw - timed if "draws" in setup else 1))
    export("exportLayerInfo", setup["recording"], "graph")


def infer(mode):
    if not Path(given["loadEngine"]).is_file():
        fail(f"Error opening engine file: {given['loadEngine']}")
    plan = Path(given["loadEngine"]).read_bytes()
    engine = json.loads(plan) if plan.startswith(b"{") and plan.endswith(b"}") else {}
    if engine.get("version") != version:
        fail("Engine deserialization failed")
    if major >= 10:
        log("Created execution context with device memory size: 49 MiB")
    bound = named("shapes") or setup.get("bound", {"input.1": "32x3x224x224"})
    types = {name: setup.get("types", {}).get(name, "fp32") for name in bound}
    for name, dims in bound.items():
        typed = f" and type {types[name]}" if major >= 10 else ""  # from 10.16
        log(f"Input binding for {name} with dimensions {dims}{typed} is created.")
    for name, dims in bound.items() if "dumpRawBindingsToFile" in given else ():
        Path(file := f"{name}.input.{dims.replace('x', '.')}.{types[name]}.raw").touch()
        log(
            f"Writing file for input binding {name} "
            f"(with datatype {types[name]} and dimensions {dims}) to {file}"
        )
    log("Starting inference")
    if mode["CUDA Graph"] and not setup["capturable"]:
        log(CAPTURE_ERROR, level="E")
        log("The inference will be launched without using CUDA graph launch.", level="W")
    recording = engine["recording"]
    if major >= 11 or not given.keys() & {"exportProfile", "dumpProfile"} or "separateProfileRun" in given:
        summary = json.loads(next(Path(recording).glob("*.profile.metadata.json")).read_text())[
            "performance_summary"
        ]
        figures = zip(
            ("min", "max", "mean", "median", "percentile(99%)"), summary["GPU Compute Time"], strict=True
        )
        warm_up_ms = max(float(given.get("warmUp", 200)) - setup.get("setup_ms", 0), 0)
        log(f"Warmup completed {round(warm_up_ms * summary['Throughput'] / 1000)} queries")
        log("=== Performance summary ===", f"Throughput: {summary['Throughput']} qps")
        log("GPU Compute Time: " + ", ".join(f"{name} = {ms} ms" for name, ms in figures))
        export("exportTimes", recording, "timing")
        if "slowdown" in engine and "exportTimes" in given:
            times = json.loads(Path(given["exportTimes"]).read_text())
            slowed = [time | {"computeMs": time["computeMs"] * engine["slowdown"]} for time in times]
            Path(given["exportTimes"]).write_text(json.dumps(slowed))
        if "setup_ms" in setup and "exportTimes" in given:
            times = json.loads(Path(given["exportTimes"]).read_text())
            times[0]["startComputeMs"] = setup["setup_ms"] + warm_up_ms
            Path(given["exportTimes"]).write_text(json.dumps(times))
    if "exportProfile" in given and setup.get("profile_error"):
        fail(setup["profile_error"])
    if "exportOutput" in given:
        values = (
            (setup | engine).get("outputs", "0.5, -1.25, 3, 4") if mode["Data transfers"] else "0, 0, 0, 0"
        )
        entry = f'{{ "name" : "y"\n  , "dimensions" : "1x4"\n  , "values" : [ {values} ]\n  }}'
        Path(given["exportOutput"]).write_text(f"[\n  {entry}\n]\n")
    export("exportProfile", recording, "profile")
    export("exportLayerInfo", recording, "graph")


def main():
    loaded = {name: Path(file).read_bytes()[:64].hex() for name, file in named("loadInputs").items()}
    cache = Path(given.get("timingCacheFile", os.devnull))
    with open(setup["calls"], "a") as calls:
        print(json.dumps({"words": words, "inputs": loaded, "cache": cache.is_file()}), file=calls)
    banner("RUNNING")
    if "help" in given:
        return
    check_options()
    new = major >= 11
    mode = {
        "Data transfers": "includeDataTransfers" in given if new else "noDataTransfers" not in given,
        "Spin-wait": "noSpinWait" not in given if new else "useSpinWait" in given,
        "CUDA Graph": "noCudaGraph" not in given if new else "useCudaGraph" in given,
    }
    describe(mode)
    build() if "onnx" in given else infer(mode)
    if setup["ending"] != "silent":
        banner("PASSED")
    sys.exit(1 if setup["ending"] == "exit 1" else 0)


main()
