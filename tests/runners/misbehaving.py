"""Tasks for child processes. They import little, so that children start quickly."""

import contextlib
import ctypes
import os
import signal
import subprocess

from perfwatch.errors import InputError


def misbehave(how, reporter):
    print("a plugin's last words", flush=True)
    reporter.say("building")
    yield "first"
    if how == "crash":
        ctypes.string_at(0)
    elif how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "exit":
        os._exit(0)
    elif how == "memory":
        bytearray(2**60)
    elif how == "bug":
        raise KeyError("oops")
    elif how == "input":
        raise InputError("model.onnx: wrong")
    elif how == "hang":
        with subprocess.Popen(["sleep", "600"]) as helper:
            yield [os.getpid(), helper.pid]
    elif how == "queue":
        with reporter.waiting("waiting"):
            yield "queued"
    yield "last"


class Hosted(contextlib.AbstractContextManager):
    def __init__(self, note, reporter):
        self._note = note

    def __exit__(self, *error):
        self._note.write_text(str(os.getpid()))

    def pid(self):
        return os.getpid()

    def crash(self):
        ctypes.string_at(0)
