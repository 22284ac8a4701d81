from types import SimpleNamespace

from tests.images import write_shapes
from tests.pipeline.conftest import context, pipeline  # noqa: F401 - fixtures
from tests.pipeline.harness import local_storage_only
from tests.pipeline.test_review import write_noise
from trainshed_airflow.dashboard.routes import show_project


@local_storage_only
def test_project_page_shows_automation_review_counts_and_suggestions(pipeline, tmp_path):  # noqa: F811
    effect = pipeline.run_training(class_costs={"disc": 2}).policy
    inputs = write_shapes(tmp_path / "new", per_class=2, size=16, seed=7)
    write_noise(inputs, 7)
    (inputs / "disc").rename(inputs / "<b>")
    pipeline.run_prediction(inputs, tmp_path / "next.csv", suggestion_count=4)

    viewer = SimpleNamespace(storage=pipeline.context, authorize_project=str)
    page = show_project("shapes", viewer).body.decode()

    assert effect.format_lines()[0] in page and "class_costs changes" in page
    assert 'data-label="out of distribution">7' in page
    assert "To label next" in page and "&lt;b&gt;/" in page
