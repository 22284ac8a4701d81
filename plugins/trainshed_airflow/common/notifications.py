"""Call the Airflow notifiers configured in a project file."""

import logging
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from airflow.sdk import BaseNotifier, get_current_context

from trainshed.common.errors import InputError
from trainshed.config.schedule import Notification
from trainshed.project.definition import Project

log = logging.getLogger(__name__)


def create_notifier(notification: Notification) -> BaseNotifier:
    path = notification.notifier
    try:
        notifier_class = pkgutil.resolve_name(path)
        if isinstance(notifier_class, type) and issubclass(notifier_class, BaseNotifier):
            arguments: dict[str, Any] = notification.arguments
            return notifier_class(**arguments)
    except Exception as error:
        raise InputError(f"{path}: {error}") from error
    raise InputError(f"{path} is not an Airflow notifier (a subclass of BaseNotifier).")


def build_notification_callbacks(
    project: Project | None, event_type: str
) -> list[Callable[[Any], None]]:
    """Return the task callbacks for `event_type`. Airflow logs a failing one and continues."""
    notifications = project.notify if project else ()
    return [
        partial(_send_notification, notification)
        for notification in notifications
        if notification.when == event_type
    ]


def set_notification_message(message: str, **template_values: Any) -> None:
    """Log `message` and expose it to this task's notifiers as `{{ trainshed.message }}`."""
    log.info("%s", message)
    get_current_context()["trainshed"] = {"message": message, **template_values}  # type: ignore[typeddict-unknown-key]


def _send_notification(notification: Notification, context: Any) -> None:
    context.setdefault("trainshed", {"message": f"{context['dag'].dag_id} failed."})
    create_notifier(notification)(context)
