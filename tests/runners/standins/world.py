"""The pretended machine that the stand-ins share, and what they saw."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

UUID = "GPU-6794f491-ac89-5cef-cdc5-a41123217fbd"
OWN_PID = 4242  # as the host sees it, which in a container is not os.getpid()


@dataclass
class World:
    recording: str | None = None  # a folder of the corpus; without one, inferences take `inference_ms`
    inference_ms: float = 0.25
    enqueue_ms: float = 0.0  # what the host pays for an inference outside a graph
    aliases: dict = field(default_factory=dict)  # outputs, and the inputs that they are written over
    gpu: str = "NVIDIA A100 80GB PCIe"
    dla_cores: int = 0
    capturable: bool = True
    profiles_graphs: bool = True
    free_bytes: int = 2**34
    build_error: str | None = None
    crashes_on: str | None = None  # a model's file name
    growing_output: bool = False
    output_bytes: bytes = b""  # what an inference leaves in each output, before zeros
    profiler_fault: str | None = None  # "crash", "silent" or "strangers"
    optimization_profiles: int = 1
    nvml: bool = True
    nvml_lacks: list = field(default_factory=list)  # functions that are not supported
    mig: str | None = None  # NVML knows the instance by its "uuid", or only its "parent"
    # One entry for each attempt at timing; the last one lasts.
    throttle_bits: list = field(default_factory=lambda: [0])
    others_load: list = field(default_factory=lambda: [0])
    other_pids: list = field(default_factory=list)
    newcomer: bool = False
    own_pid: int = OWN_PID
    build_number: int = 1  # an engine loads only in the build of TensorRT that made it

    builds: list = field(default_factory=list)
    uploads: list = field(default_factory=list)
    plugins: list = field(default_factory=list)  # those loaded through the registry
    live: set = field(default_factory=set)  # CUDA's resources that are not yet freed
    has_context: bool = False
    launches: int = 0
    downloads: int = 0
    copies: set = field(default_factory=set)  # asynchronous ones, as (direction, bytes)
    contexts: list = field(default_factory=list)  # each one's optimisation profile
    attempt: int = -1
    launches_at_last_look: int = -1


current = World()


def enter(world):
    vars(current).update(vars(world))


@cache
def recording(folder):
    """Layer info as text, the profile's rows, and each inference's time."""

    def read(suffix):
        return next(Path(folder).glob(f"*.{suffix}.json")).read_text()

    rows = [(row["name"], row["averageMs"]) for row in json.loads(read("profile"))[1:]]
    return read("graph"), rows, [inference["computeMs"] for inference in json.loads(read("timing"))]
