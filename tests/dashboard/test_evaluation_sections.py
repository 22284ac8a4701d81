import re

from tests.pipeline.conftest import context, pipeline  # noqa: F401 - fixtures
from tests.pipeline.harness import local_storage_only
from tests.pipeline.parcels import generate_parcels, write_rows
from tests.pipeline.test_evaluation import train_on_parcels, write_audit_rows
from tests.pipeline.test_monitoring import invert_labels, monitor, predict_rows
from trainshed.reporting.page import create_template_environment
from trainshed.results import evaluation_text
from trainshed_airflow.dashboard.figures import ProductionChart


@local_storage_only
def test_sections_escape_slices_and_chart_true_beside_reported_scores(pipeline, tmp_path):  # noqa: F811
    audit = train_on_parcels(pipeline, audit={"data": write_audit_rows(pipeline), "by": ["depot"]})
    weeks = generate_parcels(100, seed=2), invert_labels(generate_parcels(100, seed=3), 30)
    for rows in weeks:
        predict_rows(pipeline, rows)
    scores = monitor(
        pipeline, write_rows(tmp_path / "labels.csv", weeks[0] + weeks[1])
    ).monitoring.scores
    environment = create_template_environment("trainshed_airflow.dashboard")
    environment.filters["format_time"] = str
    environment.globals["evaluation_text"] = evaluation_text
    macros = environment.get_template("evaluations.html").module

    chart = ProductionChart.from_scores(scores)

    assert "&lt;b&gt;east" in macros.render_evaluation(audit.evaluation)
    assert [x for x, _ in chart.points] == [0, 100]
    assert {y for _, y in chart.reported_line} == {chart.get_y(1)}
    assert re.findall(r"([\d.]+%) on 100 labels", macros.render_production_chart(chart)) == [
        "100.0%",
        "70.0%",
    ]
