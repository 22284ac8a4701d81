"""The steps of the runs that score versions on labelled data, or import one."""

from trainshed.pipeline.graph.step import Step

EVALUATE = Step(
    name="evaluate",
    pipeline="evaluate",
    function="trainshed_jobs.steps.evaluation:run_evaluate_step",
    reads_source=True,
    concludes_run=True,
)
JOIN = Step(
    name="join",
    pipeline="monitor",
    function="trainshed.pipeline.evaluations.monitoring:run_join_step",
    reads_source=True,
    concludes_run=True,
)
IMPORT = Step(
    name="import",
    pipeline="import",
    function="trainshed_jobs.steps.importing:run_import_step",
    reads_source=True,
)
REGISTER = Step(
    name="register",
    pipeline="import",
    function="trainshed.pipeline.evaluations.importing:run_register_step",
    upstream=("import",),
    concludes_run=True,
)
