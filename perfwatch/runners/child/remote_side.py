"""One side of a pair, from the process that drives it. `side.SideProcess` is the other end."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from perfwatch.errors import UnavailableError
from perfwatch.runners.child.isolation import Child
from perfwatch.runners.child.side import Side, SideProcess
from perfwatch.runners.protocol import Pace, Platform, Reporter

_PROFILE_SHARE = 1 / 24  # of `duration_s`, for one of many profiles


class RemoteSide(ExitStack):
    """It lasts through as many processes as the pair takes."""

    def __init__(self, side: Side, start_child: Callable[..., Child], reporter: Reporter) -> None:
        super().__init__()
        machine = side.job.machine
        if side.job.backend.is_in_process:  # a session takes the length of one profile from its job
            machine = replace(machine, duration_s=machine.duration_s * _PROFILE_SHARE)
        self.side = side._replace(job=replace(side.job, machine=machine))
        self._start_child, self._reporter = start_child, reporter
        self._child: Child | None = None
        self._is_hosted = False
        self.platform: Platform | None = None
        self.pace: Pace | None = None
        self.mode: dict[str, str] = {}
        self.first_answers_s: list[float] = []

    def start(self) -> None:
        if self._child is None:
            job = self.side.job
            child = self._start_child(job.machine.timeout_s, self._reporter.say, job.environment())
            self._child = self.enter_context(child)
        if not self._is_hosted:
            self._child.host(SideProcess, self.side)
            self._is_hosted = True

    def open(self) -> Platform:
        self.platform = self.platform or self.ask("open")
        return self.platform

    def load(self, warm_up_s: float) -> Pace:
        if self.pace is None:
            self.open()
            began = time.monotonic()
            self.pace = self.ask("load")
            if self.pace.turns > 1:
                self.ask("first_answer")
                self.first_answers_s.append(time.monotonic() - began)
            if self.pace.keeps_step:
                self.side = self.side._replace(job=self.ask("next_job"))
            self.ask("warm_up", warm_up_s)
        return self.pace

    def ask(self, method: str, *arguments: object) -> Any:
        assert self._child is not None
        return self._child.ask(method, *arguments)

    def end_launch(self) -> None:
        """Where each turn is a process anyway, the side's own may stay."""
        if self._child and self.pace and self.pace.turns > 1:
            try:
                self._child.dismiss()
            except UnavailableError:  # the profiler crashed it, after its times were taken
                self.close()
                self._child = None
            self._is_hosted, self.platform, self.pace = False, None, None
