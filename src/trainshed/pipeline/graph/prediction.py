"""The steps of a prediction run."""

from trainshed.pipeline.graph.step import ResultFanOut, Step

SHARD = Step(
    name="shard", pipeline="predict", function="trainshed.pipeline.steps.prediction:run_shard_step"
)
PREDICT = Step(
    name="predict",
    pipeline="predict",
    function="trainshed_jobs.steps.prediction:run_predict_step",
    upstream=("shard",),
    fan_outs=(
        ResultFanOut(task_id="predict", list_task_id="list_shards", step="shard", key="shards"),
    ),
)
COLLECT = Step(
    name="collect",
    pipeline="predict",
    function="trainshed.pipeline.steps.prediction:run_collect_step",
    upstream=("predict",),
    concludes_run=True,
)
