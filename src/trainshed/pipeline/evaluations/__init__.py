"""Scoring of versions on labelled data outside their snapshots: on demand, and in production.

`planning` opens the runs, and `steps` and `monitoring` hold the functions of their steps.
"""
