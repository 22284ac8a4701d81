"""Real Postgres and S3 servers on free ports, each with its data in a temporary directory."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

import boto3
import psycopg2
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.programs import install_packages

LOOPBACK = "127.0.0.1"
DEFAULT_TIMEOUT_SECONDS = 900  # generous: it only detects a hang
STARTUP_ERRORS = (OSError, psycopg2.OperationalError, BotoCoreError, ClientError)


def find_free_port():
    return find_free_ports(1)[0]


def find_free_ports(count):
    """Return `count` distinct free ports; all stay bound until the last is allocated."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [bound_socket.getsockname()[1] for bound_socket in sockets]


def wait_until(
    condition,
    description,
    timeout_seconds=DEFAULT_TIMEOUT_SECONDS,
    ignored_errors=(),
    poll_interval=0.1,
):
    """Poll `condition()` and return its first truthy value, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if value := condition():
                return value
        except ignored_errors:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for {description}.")
        time.sleep(poll_interval)


class Server:
    """Context manager. `stop` and `start` keep the port and data, to simulate an outage."""

    stop_signal = signal.SIGTERM

    def __init__(self, host=LOOPBACK):
        self.host, self.port = host, find_free_port()
        self.password = secrets.token_hex(12)
        self.directory = Path(tempfile.mkdtemp(prefix=f"trainshed-{type(self).__name__.lower()}-"))
        self.log = self.directory / "server.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        with self.log.open("a") as log:
            self.process = self.launch(stdout=log, stderr=log, cwd=self.directory)
        try:
            wait_until(self._is_ready, type(self).__name__, ignored_errors=STARTUP_ERRORS)
        except BaseException:
            self.process.kill()
            raise

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} exited:\n{self.log.read_text()}")
        self.probe()
        return True


class S3Server(Server):
    user = "trainshed-tests"
    stop_signal = signal.SIGKILL  # a graceful shutdown takes seconds

    @property
    def endpoint(self):
        return f"http://{self.host}:{self.port}"

    @property
    def variables(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
        }

    @cached_property
    def client(self):
        return boto3.Session(self.user, self.password, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint
        )

    def create_bucket(self):
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def create_location(self, monkeypatch):
        """Return the URI of an empty prefix, and set the AWS_* variables for this server."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)
        return f"s3://{self._create_prefix()}"

    def _create_prefix(self):
        return f"{self.create_bucket()}/prefix"


class Minio(S3Server):
    def launch(self, **options):
        program = install_packages("minio-server") / "bin/minio"
        settings = {
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": self.user,
            "MINIO_ROOT_PASSWORD": self.password,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = [program, "server", "--quiet", "--address", f"{self.host}:{self.port}", "data"]
        return subprocess.Popen(command, env=settings, **options)

    def probe(self):
        urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=5).close()


class SeaweedFS(S3Server):
    COMPONENTS = ("master", "volume", "filer", "s3")

    def launch(self, **options):
        program = install_packages("seaweedfs=4.18") / "bin/weed"
        names = [
            f"{component}.port{suffix}" for component in self.COMPONENTS for suffix in ("", ".grpc")
        ]
        self.ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        self.port = self.ports["s3.port"]
        flags = self.ports | {
            "s3.port.iceberg": 0,
            "dir": ".",
            "ip": self.host,
            "ip.bind": self.host,
            "master.telemetry": "false",
            "master.peers": "none",  # skips a 15 s leader election
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
        }
        command = [program, "server", "-s3", *(f"-{k}={value}" for k, value in flags.items())]
        return subprocess.Popen(
            command, env=self.variables | {"HOME": str(self.directory)}, **options
        )

    def stop(self):
        super().stop()
        for port in self.ports.values():
            for socket_file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket_file.unlink()

    def probe(self):
        socket.create_connection((self.host, self.port)).close()
        self.bucket = self.create_bucket()

    def _create_prefix(self):
        """Reuse one bucket, since the first write to a bucket waits for volume allocation."""
        return f"{self.bucket}/{uuid.uuid4().hex}"


class Postgres(Server):
    user = "trainshed"
    stop_signal = signal.SIGINT  # fast shutdown: disconnects clients

    def get_url(self, database):
        return (
            f"postgresql+psycopg2://{self.user}:{self.password}@{self.host}:{self.port}/{database}"
        )

    def create_database(self):
        """Return the URL of an empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with closing(self._connect()) as connection:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def launch(self, **options):
        prefix = install_packages("postgresql=17")
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(self.directory, "nobody")
            options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        options["env"] = {"TZ": "GMT"}
        data_directory = self.directory / "data"
        if not data_directory.exists():
            (self.directory / "password").write_text(self.password)
            initdb_arguments = (
                f"-D data -U {self.user} --pwfile password -A password -E UTF8 --no-sync"
            )
            subprocess.run(
                [prefix / "bin/initdb", *initdb_arguments.split()], check=True, **options
            )
            (data_directory / "pg_hba.conf").write_text("host all all all password\n")
        address = ["-h", self.host, "-p", str(self.port), "-k", ""]
        return subprocess.Popen(
            [prefix / "bin/postgres", "-D", data_directory, "-F", *address], **options
        )

    def probe(self):
        self._connect().close()

    def _connect(self):
        return psycopg2.connect(self.get_url("postgres").replace("+psycopg2", ""))
