"""A program's device, and the start of its sessions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from perfwatch.runners.command.data_files import checkout_files, is_input, root_of
from perfwatch.runners.command.driven import TIDYING_S, DrivenProgram
from perfwatch.runners.command.file_watch import watching
from perfwatch.runners.command.launch import launched
from perfwatch.runners.command.self_timed import SelfTimedProgram, launch_variables, results_of
from perfwatch.runners.command.servers import listening_ports, ports_held_open
from perfwatch.runners.command.surroundings import built_outside, hash_variables, native_files
from perfwatch.runners.command.usage import Survey, called_ports, listed_folders, started_files, used_files
from perfwatch.runners.machine.platforms import cpu_platform, gpu_platform, has_gpu
from perfwatch.runners.protocol import Job, Reporter, ShapeRange, Shapes


class CommandRunner:
    """The device is the machine's GPU, or its CPU where it has none."""

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self.platform = gpu_platform(job, job.model.backend) if has_gpu() else cpu_platform(job.model.backend)

    def build(self, job: Job, ranges: Mapping[str, ShapeRange], engine: Path, timing_cache: Path) -> None:
        """`prepare` has built whatever there is to build."""

    @contextmanager
    def load(self, job: Job, engine: Path, shapes: Shapes) -> Iterator[DrivenProgram | SelfTimedProgram]:
        with launched(job, launch_variables(job, job.machine.warmup_s)) as launch:
            if launch.receive():
                program = DrivenProgram(job, launch)
                yield program
                program.finish()
                return
            self_timed = SelfTimedProgram(job, launch)
        yield self_timed


def survey(job: Job) -> Survey:
    test_ids: Mapping[str, str] = {}
    loaded, called, servers = [], set[int](), listening_ports()
    root = root_of(job)
    samples = [file for file in checkout_files(job) if file.is_file() and is_input(file, root)]
    variables = launch_variables(job, job.machine.warmup_s)
    with watching(samples) as read, launched(job, variables, is_survey=True) as launch:
        if launch.receive():
            called = ports_held_open(launch.process_group)
            launch.send("files")
            loaded = (launch.receive() or {}).get("files", [])
            launch.send("stop")
            launch.receive(TIDYING_S)
        else:
            test_ids = results_of(launch).test_ids
        used = used_files(launch.folder, *loaded)
        folders = listed_folders(launch.folder)
        started = started_files(launch.folder, job.environment().get("PATH"))
        calls_server = not servers.isdisjoint(called | called_ports(launch.folder))
    job = replace(job, used_files=tuple(sorted(read.union(used))))
    native = (*native_files(job), *built_outside(started))
    own = (file for file in job.used_files if file.is_relative_to(root) and file.is_file())
    written = tuple(file for file in own if file.stat().st_ctime > launch.began_at)
    return Survey(test_ids, job.used_files, folders, native, hash_variables(job), calls_server, written)
