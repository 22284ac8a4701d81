"""The CLI entry point. Commands import lazily, so that `--help` starts quickly."""

import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from trainshed.common.errors import TrainshedError
from trainshed.common.redaction import redact_secrets
from trainshed_cli import (
    check,
    doctor,
    evaluation,
    gpu_check,
    help_format,
    maintenance,
    models,
    status,
    training,
)
from trainshed_cli.import_errors import convert_import_errors

app = typer.Typer(
    cls=help_format.Group,
    help="Retrain models of images or tables, and promote those shown to be better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, passwords included
)
COMMANDS_BY_PANEL: dict[str, tuple[Callable[..., None], ...]] = {
    "Train": (check.check, training.run, training.init, training.demo, training.up, status.status),
    "Use models": (
        models.predict,
        models.suggest,
        models.export,
        models.promote,
        models.reject,
        models.rollback,
    ),
    "Inspect models": (evaluation.evaluate, evaluation.monitor, models.explain, models.tensorboard),
    "Maintain": (
        doctor.doctor,
        gpu_check.check_gpu,
        maintenance.gc,
        maintenance.recover,
        maintenance.delete,
        maintenance.weights,
        maintenance.migrate,
        maintenance.reader,
    ),
}
for panel, commands in COMMANDS_BY_PANEL.items():
    for command in commands:
        app.command(rich_help_panel=panel, cls=help_format.Command)(command)
app.command("import", rich_help_panel="Train", cls=help_format.Command)(evaluation.import_model)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib import metadata  # slow to import

        print(f"trainshed {metadata.version('trainshed')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Handle these like Ctrl-C, so that the run is marked as failed in the database.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)
    try:
        with convert_import_errors():
            app()
    except TrainshedError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        sys.exit(f"Error: {redact_secrets(str(error))}")
    except Exception:
        sys.exit(redact_secrets(traceback.format_exc()))
