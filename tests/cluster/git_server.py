"""A git repository that pods can clone over HTTP."""

import os
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

AUTHOR = ("-c", "user.name=Tests", "-c", "user.email=tests@example.com")


class GitRepository:
    def __init__(self, directory):
        self.directory = directory
        self.run_git("init", "--initial-branch", "main")

    def run_git(self, *arguments):
        settings = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", *AUTHOR, *arguments]
        return subprocess.check_output(command, cwd=self.directory, env=settings, text=True).strip()

    def commit(self, files):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)
        self.run_git("add", ".")
        self.run_git("commit", "--message", "Change")
        self.run_git("update-server-info")
        return self.run_git("rev-parse", "HEAD")

    @contextmanager
    def serve_http(self):
        """Serve the repository over HTTP and yield its URL."""
        host = os.environ["CLUSTER_HOST"]
        handler = partial(SimpleHTTPRequestHandler, directory=self.directory / ".git")
        with ThreadingHTTPServer((host, 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://{host}:{server.server_port}"
            finally:
                server.shutdown()
