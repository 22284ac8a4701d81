"""An Airflow notifier that appends messages to a file for tests to read."""

from pathlib import Path

from airflow.sdk import BaseNotifier


class AppendToFile(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, file, text):
        super().__init__()
        self.file, self.text = file, text

    def notify(self, context):
        with Path(self.file).open("a") as file:
            print(self.text, file=file)
