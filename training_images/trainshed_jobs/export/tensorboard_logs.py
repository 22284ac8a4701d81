"""Export of the recorded training curves as TensorBoard event files."""

from itertools import groupby
from pathlib import Path

from sqlalchemy import select

from trainshed.database.context import StorageContext
from trainshed.database.tables import epochs, runs
from trainshed_jobs.runtime import backend  # noqa: F401 - suppresses TensorFlow's import logs

SCALAR_NAMES = ("loss", "accuracy", "val_loss", "val_accuracy", "learning_rate")


def write_tensorboard_logs(context: StorageContext, project: str, output_directory: Path) -> int:
    """Write or overwrite one event file per run and candidate; return the file count."""
    import tensorflow as tf

    query = (
        select(epochs, runs.c.started_at)
        .join(runs, runs.c.id == epochs.c.run)
        .where(runs.c.project == project)
        .order_by(epochs.c.run, epochs.c.candidate, epochs.c.epoch)
    )
    curves = [
        list(rows)
        for _, rows in groupby(
            context.database.fetch_rows(query), lambda row: (row.run, row.candidate)
        )
    ]
    for curve in curves:
        file = (
            output_directory / curve[0].run / curve[0].candidate / "events.out.tfevents.trainshed"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        wall_time = curve[0].started_at.timestamp()
        with tf.io.TFRecordWriter(str(file)) as writer:
            for row in curve:
                wall_time += row.seconds or 0
                event = tf.compat.v1.Event(wall_time=wall_time, step=row.epoch)
                for name in SCALAR_NAMES:
                    if (value := getattr(row, name)) is not None:
                        event.summary.value.add(tag=name, simple_value=value)
                writer.write(event.SerializeToString())
    return len(curves)
