from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class RestrictedAuthManager(SimpleAuthManager):
    """Deny all users access to one DAG; SimpleAuthManager has no per-DAG permissions."""

    def is_authorized_dag(self, *, details=None, **request):
        is_denied = details is not None and details.id == "trainshed_train_secret"
        return not is_denied and super().is_authorized_dag(details=details, **request)
