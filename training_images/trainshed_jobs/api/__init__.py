"""The classifier that `trainshed_jobs.load` returns."""
