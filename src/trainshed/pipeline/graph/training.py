"""The steps of a training run."""

from trainshed.pipeline.graph.step import CandidateFanOut, Step

SNAPSHOT = Step(
    name="snapshot",
    pipeline="train",
    function="trainshed.pipeline.steps.snapshot:run_snapshot_step",
    reads_source=True,
)
EMBED = Step(
    name="embed",
    pipeline="train",
    function="trainshed_jobs.steps.training:run_embed_step",
    upstream=("snapshot",),
    fan_outs=(
        CandidateFanOut(
            task_id="embed", list_task_id="list_backbones", get_part=lambda _, backbone: backbone
        ),
    ),
    condition="trainshed.pipeline.conditions:has_missing_embeddings",
    is_optional=True,
    uses_gpu=True,
    max_gpu_count=1,
)
TRAIN = Step(
    name="train",
    pipeline="train",
    function="trainshed_jobs.steps.training:run_train_step",
    upstream=("snapshot",),
    fan_outs=(
        CandidateFanOut(
            task_id="train_pretrained",
            list_task_id="list_pretrained",
            get_part=lambda name, backbone: name if backbone else None,
            after=("embed",),
        ),
        CandidateFanOut(
            task_id="train_from_scratch",
            list_task_id="list_from_scratch",
            get_part=lambda name, backbone: None if backbone else name,
        ),
    ),
    condition="trainshed.pipeline.conditions:is_candidate_untrained",
    is_optional=True,
    uses_gpu=True,
)
SCORE = Step(
    name="score",
    pipeline="train",
    function="trainshed_jobs.steps.evaluation:run_score_step",
    upstream=("snapshot",),
    condition="trainshed.pipeline.conditions:has_champion",
)
AUDIT = Step(
    name="audit",
    pipeline="train",
    function="trainshed_jobs.steps.evaluation:run_audit_step",
    upstream=("train", "score"),
    condition="trainshed.pipeline.conditions:needs_audit",
    project_key="audit",
    runs_after_failure=True,
)
JUDGE = Step(
    name="judge",
    pipeline="train",
    function="trainshed_jobs.steps.evaluation:run_judge_step",
    upstream=("audit",),
    condition="trainshed.pipeline.conditions:has_trained_candidate",
    runs_after_failure=True,
    concludes_run=True,
    writes_report=True,
)
