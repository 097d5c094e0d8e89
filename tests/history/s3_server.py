"""A real S3 server, SeaweedFS, on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

from tests.support import ROOT, require

KEYS = {"accessKey": "made-up-key", "secretKey": "made-up-secret"}
SERVICES = ("master", "volume", "filer", "s3")


def free_ports(number):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(number)
        ]


def aws_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
        "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def serving(folder, bucket):
    """Yield the variables that lead a client to a server with that bucket."""
    from s3fs import S3FileSystem

    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".tools/bin")
    require(weed, "needs SeaweedFS; ci/test installs it")
    identities = {"identities": [{"name": "tests", "credentials": [KEYS], "actions": ["Admin"]}]}
    (folder / "s3.json").write_text(json.dumps(identities))
    names = [f"-{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed, "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=16", "-volume.max=40", "-volume.minFreeSpace=0"),
        *(f"{name}={port}" for name, port in ports.items()),
    ]
    env = aws_environment(ports["-s3.port"])
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        for _ in range(600):
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["-s3.port"]), timeout=1):
                break
            time.sleep(0.2)
        client = S3FileSystem(
            key=KEYS["accessKey"], secret=KEYS["secretKey"], endpoint_url=env["AWS_ENDPOINT_URL"]
        )
        client.mkdir(bucket)
        yield env
    finally:
        server.kill()
        server.wait()
