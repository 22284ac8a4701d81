"""The complete project file: `Project`, its loader and per-run `Overrides`.

DAG parsing imports this package, so it imports no numerical or database library.
"""
