"""Explain TLS verification failures against the Kubernetes API server."""

CERTIFICATE_ERROR_TEXT = "CERTIFICATE_VERIFY_FAILED"
# OpenSSL's messages for the checks that only VERIFY_X509_STRICT enables.
STRICT_VERIFICATION_ERRORS = (
    "CA cert does not include key usage extension",
    "Missing Authority Key Identifier",
    "Missing Subject Key Identifier",
    "Basic Constraints of CA cert not marked critical",
)


def explain_strict_verification_error(error: BaseException) -> str | None:
    """Return the cause and the remedy if only strict X.509 verification rejects the cluster."""
    reason = next((text for text in STRICT_VERIFICATION_ERRORS if text in str(error)), None)
    return reason and (
        f"Python 3.13 and later reject the cluster's certificate ({reason}), because they verify "
        "X.509 extensions strictly; kubectl does not. This affects some MicroK8s and older EKS "
        "clusters. Reissue the cluster's CA with the extensions that RFC 5280 requires."
    )
