"""On PYTHONPATH, block the `judge` job in its report while the file PAUSE_REPORT_FILE exists."""

import os
import sys
import time
from pathlib import Path

if "trainshed_jobs.worker" in sys.orig_argv and Path(os.environ["PAUSE_REPORT_FILE"]).exists():
    from trainshed import reporting

    reporting.render_report = lambda *_, **__: time.sleep(3600)
