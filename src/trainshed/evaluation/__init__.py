"""The promotion gate as pure functions: `decision.decide_promotion` and its `settings`.

See docs/gate.md. DAG parsing imports `settings`, so this module imports nothing.
"""
