from tests.pipeline.harness import local_storage_only
from trainshed.pipeline.step_state import get_step_state


@local_storage_only
def test_snapshot_step_records_size_of_its_blobs(pipeline, context):
    context.store.write("projects/shapes/data/blobs/unreferenced", bytes(10**6))
    run_id = pipeline.run_training().run
    pixel_bytes = 100 * 16 * 16 * 3
    assert pixel_bytes < get_step_state(context, run_id, "snapshot").result["bytes"] < 10**6
