"""Single-label classification: metrics, calibration, the baseline test and drift."""
