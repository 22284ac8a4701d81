"""`doctor` against a TLS server whose certificates lack the extensions that Python requires."""

import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kubernetes.config import kube_config

from trainshed.common.errors import TrainshedError
from trainshed_airflow.operators.cluster_checks import check_permissions

PEM = serialization.Encoding.PEM


def write_certificates(directory, has_key_identifiers):
    """Write a CA without `keyUsage` to ca.pem, and a server's key and certificate to server.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def build_certificate(name, extension):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=ca"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        ).add_extension(extension, critical=name == "ca")
        if has_key_identifiers:
            for identifier in (
                x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
                x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()),
            ):
                builder = builder.add_extension(identifier, critical=False)
        return builder.sign(key, hashes.SHA256()).public_bytes(PEM)

    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    (directory / "ca.pem").write_bytes(build_certificate("ca", x509.BasicConstraints(True, None)))
    (directory / "server.pem").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + build_certificate("server", address)
    )


@pytest.mark.parametrize(
    ("has_key_identifiers", "expected_reason"),
    [(True, "key usage extension"), (False, "Missing Authority Key Identifier")],
    ids=["microk8s", "eks"],
)
def test_doctor_names_strict_verification(
    tmp_path, monkeypatch, has_key_identifiers, expected_reason
):
    write_certificates(tmp_path, has_key_identifiers)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(tmp_path / "server.pem")
    monkeypatch.setenv("TRAINSHED_POD_IMAGE", "trainer")
    monkeypatch.setenv("TRAINSHED_POD_SECRET", "jobs")
    monkeypatch.setenv("TRAINSHED_POD_NAMESPACE", "jobs")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "")
    # The client reads KUBECONFIG at import time.
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", str(tmp_path / "config"))
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority": str(tmp_path / "ca.pem"),
        }
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(TrainshedError, match=f"Python 3.13 and later.*{expected_reason}"):
                check_permissions()
        finally:
            server.shutdown()
