"""A real S3 server on loopback, and a relay to it that drops connections."""

import contextlib
import json
import socket
import socketserver
import subprocess
import threading
import time

import pyarrow.fs

KEY, SECRET, BUCKET = "test-key-id", "test-secret-text", "bucket"


def options(port):
    return {
        "aws_endpoint": f"http://127.0.0.1:{port}",
        "aws_allow_http": "true",
        "aws_region": "us-east-1",
        "aws_access_key_id": KEY,
        "aws_secret_access_key": SECRET,
    }


def client(port):
    return pyarrow.fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=f"http://127.0.0.1:{port}",
        allow_bucket_creation=True,
    )


def free_ports(count):
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def seaweed(folder):
    """Gives its ports for S3 and for plain HTTP. `weed` must be on the path."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ["s3", "master", "volume", "filer"]
        for kind in ["", ".grpc"]
    ]
    ports = free_ports(len(names))
    command = ["weed", "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1"]
    command += [
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-volume.max=100",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_for(server, ports[0])
        client(ports[0]).create_dir(BUCKET)
        yield ports[0], ports[names.index("filer.port")]
    finally:
        server.kill()
        server.wait()


def wait_for(server, port):
    for _ in range(600):
        assert server.poll() is None, "the server has ended"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError("the server does not listen")


class Relay(socketserver.ThreadingTCPServer):
    """Cuts off the next `drops` answers that are longer than 100 KB, part of the way through."""

    daemon_threads = True

    def __init__(self, target, drops):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.drops, self.port = target, drops, self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, caller, _):
        answered = 0

        def pass_requests():
            nonlocal answered
            with contextlib.suppress(OSError):
                while request := caller.recv(1 << 16):
                    answered = 0
                    server.sendall(request)

        with (
            socket.create_connection(("127.0.0.1", self.target)) as server,
            contextlib.suppress(OSError),
        ):
            threading.Thread(target=pass_requests, daemon=True).start()
            while answer := server.recv(1 << 14):
                answered += len(answer)
                if answered > 100_000 and self.drops > 0:
                    self.drops -= 1
                    return
                caller.sendall(answer)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
