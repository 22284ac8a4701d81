"""A TCP proxy to the API server, to simulate its outage for one client."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import yaml


class ApiProxy(socketserver.ThreadingTCPServer):
    """While `is_down`, close every connection. `kubeconfig` is a configuration that uses it."""

    daemon_threads = True
    is_down = False

    def __init__(self, kubeconfig_file):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.kubeconfig = yaml.safe_load(kubeconfig_file.read_text())
        cluster = self.kubeconfig["clusters"][0]["cluster"]
        self.upstream = urlsplit(cluster["server"])
        cluster["server"] = f"https://127.0.0.1:{self.server_address[1]}"
        cluster["tls-server-name"] = "kubernetes"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *arguments):
        self.is_down = True
        self.shutdown()
        super().__exit__(*arguments)


class ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        address = (self.server.upstream.hostname, self.server.upstream.port)
        with suppress(OSError), socket.create_connection(address) as upstream:
            peers = {self.request: upstream, upstream: self.request}
            while not self.server.is_down:
                for source in select.select(list(peers), [], [], 0.1)[0]:
                    if not (data := source.recv(65536)):
                        return
                    peers[source].sendall(data)
