"""A project on the made-up machine, with every part that a setup can have."""

import io
import json

import numpy as np

from tests.evidence import made_up

PREPARE = "mkdir -p lib && cp sources/model.onnx . && cp sources/lib/* lib"


def samples(seed):
    np.save(file := io.BytesIO(), np.random.default_rng(seed).random(made_up.DIMS, np.float32))
    return file.getvalue()


class Project:
    """With `is_prepared`, git ignores the model and the libraries, and `prepare` makes them."""

    def __init__(self, repo, machine, is_prepared=False, **settings):
        self.repo, self.machine = repo, machine
        self._folder = "sources/" if is_prepared else ""
        self.settings = {
            "backend": "trtexec",
            "onnx": "model.onnx",
            "plugins": ["lib/libplugin.so"],
            "trtexec_args": ["--plugins=libbare.so"],
            "input_data": "samples.npy",
            **({"prepare": PREPARE} if is_prepared else {}),
            **settings,
        }
        self.files = {"samples.npy": samples(0), ".gitignore": "/lib\n/model.onnx\n" if is_prepared else ""}
        self.set_model()
        self.set_trtexec(1)
        for name in ("libplugin.so", "libkernels.so", "libbare.so"):
            self.set_library(name, "quick")

    def set_model(self, **how):
        self.files[f"{self._folder}model.onnx"] = made_up.model(**how)

    def set_library(self, name, speed):
        self.files[f"{self._folder}lib/{name}"] = (self.machine.libraries / speed / name).read_bytes()

    def set_trtexec(self, cost):
        self.files["trtexec"] = f"#!/bin/sh\n# {cost}"

    def commit(self):
        lines = ['runner.trtexec = "./trtexec"', "[models.net]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in self.settings.items()]
        for name, content in {**self.files, "perfwatch.toml": "\n".join(lines)}.items():
            (file := self.repo.path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        (self.repo.path / "trtexec").chmod(0o755)
        self.repo.git("add", "--all")
        return self.repo.commit()

    def perfwatch(self, *arguments, event="push"):
        return self.repo.perfwatch(*arguments, env={"CI": "true", "GITHUB_EVENT_NAME": event})

    def run(self, event="push"):
        done = self.perfwatch("run", event=event)
        assert done.code == 0, done.err
        return done.err

    def land(self):
        sha = self.commit()
        self.run()
        return sha

    def verdict(self, event="push"):
        done = self.perfwatch("compare", "--format", "json", event=event)
        return done.code, done.json["results"][0]
