"""Dashboard routes. Requests supply only names and ids, never store paths."""

from pathlib import PurePosixPath
from typing import Annotated, Any
from urllib.parse import urlencode

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.background import BackgroundTask

from trainshed.common.errors import MissingFileError, TrainshedError
from trainshed.pipeline.completion import find_run
from trainshed.pipeline.model_records import get_trained_models
from trainshed.registry.versions import MODEL_FILE, get_version
from trainshed.reporting.page import create_template_environment
from trainshed.results import evaluation_text, overview
from trainshed.results.attention import Urgency, format_outcome
from trainshed.results.comparison import compare_runs
from trainshed.results.evaluations import list_production_scores
from trainshed.results.run_result import get_run_result
from trainshed.storage import Store
from trainshed_airflow.common.names import format_dag_run_origin
from trainshed_airflow.common.report_link import DASHBOARD_URL_PREFIX, get_dashboard_path
from trainshed_airflow.dashboard import figures
from trainshed_airflow.dashboard.access import ViewerDependency

MAX_TABLE_ROWS, MAX_TIMELINE_POINTS, MAX_PAGE = 30, 200, 1_000_000
# Stored pages are served from Airflow's origin, so script execution must be blocked.
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
}

# Plugin routes are unauthenticated unless they declare this dependency.
app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])
template_environment = create_template_environment(__package__)
template_environment.filters.update(
    format_age=figures.format_age,
    format_outcome=format_outcome,
    get_health=figures.get_project_health,
    format_time="{:%Y-%m-%d %H:%M}".format,
)
template_environment.globals.update(
    root=get_dashboard_path(),
    COST_WINDOW_DAYS=overview.COST_WINDOW_DAYS,
    CSS_CLASS_BY_URGENCY=figures.CSS_CLASS_BY_URGENCY,
    Urgency=Urgency,
    evaluation_text=evaluation_text,
)


def render_response(template: str, status_code: int = 200, **template_values: Any) -> Response:
    return HTMLResponse(
        template_environment.get_template(template).render(template_values),
        status_code,
        SECURITY_HEADERS,
    )


@app.exception_handler(HTTPException)
def handle_http_error(request: Request, error: HTTPException) -> Response:
    if error.status_code == 401:
        next_path = f"{request.url.path}?{request.url.query}".rstrip("?")
        base_path = get_dashboard_path().removesuffix(DASHBOARD_URL_PREFIX)
        login_url = f"{base_path}/api/v2/auth/login?{urlencode({'next': next_path})}"
        return render_response("login.html", 401, login_url=login_url)
    return render_response("message.html", error.status_code, message=error.detail)


@app.exception_handler(TrainshedError)
def handle_trainshed_error(_: Request, error: TrainshedError) -> Response:
    return render_response(
        "message.html", 404 if error.exit_status == 2 else 503, message=str(error)
    )


@app.exception_handler(MissingFileError)
@app.exception_handler(FileNotFoundError)
def handle_missing_file(_: Request, __: FileNotFoundError) -> Response:
    return render_response(
        "message.html",
        404,
        message="File not found in the store. `trainshed gc` deletes non-winning models.",
    )


@app.get("/")
def show_project_list(viewer: ViewerDependency) -> Response:
    names = viewer.list_visible_projects()
    summaries = overview.get_project_summaries(viewer.storage.database, names)
    figures.add_storage_faults(viewer.storage, summaries)
    items = (item for summary in summaries for item in summary["attention"])
    return render_response(
        "projects.html", projects=summaries, attention=sorted(items, key=lambda item: item.urgency)
    )


@app.get("/projects/{name}")
def show_project(
    name: str, viewer: ViewerDependency, page: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 1
) -> Response:
    database = viewer.storage.database
    details = overview.get_project_details(
        database, viewer.authorize_project(name), MAX_TABLE_ROWS, (page - 1) * MAX_TABLE_ROWS
    )
    figures.add_storage_faults(viewer.storage, [details])
    timeline = figures.ScoreTimeline.from_history(
        overview.get_score_history(database, name, MAX_TIMELINE_POINTS),
        overview.list_manual_champion_changes(database, name),
    )
    return render_response(
        "project.html",
        summary=details,
        timeline=timeline,
        production_chart=figures.ProductionChart.from_scores(
            list_production_scores(database, name, MAX_TIMELINE_POINTS)
        ),
        page=page,
        page_size=MAX_TABLE_ROWS,
        **details,
    )


@app.get("/projects/{name}/versions/{number}/model")
def download_version_model(name: str, number: int, viewer: ViewerDependency) -> Response:
    lineage = get_version(viewer.storage, viewer.authorize_project(name), number).lineage
    return _create_model_response(
        viewer.storage.store, lineage.folder, lineage.sha256, f"{name}-{number}"
    )


@app.get("/runs/{run_id}")
def show_run(run_id: str, viewer: ViewerDependency) -> Response:
    result = get_run_result(viewer.storage, viewer.get_authorized_run(run_id).id)
    return render_response(
        "run.html",
        result=result,
        leaderboard=overview.get_leaderboard(viewer.storage.database, run_id),
        curves=figures.build_learning_curves(viewer.storage, result),
    )


@app.get("/runs/{run_id}/candidates/{name}/model")
def download_candidate_model(run_id: str, name: str, viewer: ViewerDependency) -> Response:
    run = viewer.get_authorized_run(run_id)
    if not (model := get_trained_models(viewer.storage, run.id).get(name)):
        raise HTTPException(404, f"Candidate {name!r} has no trained model.")
    return _create_model_response(
        viewer.storage.store, model.id, model.sha256, f"{run.project}-{run.id}-{name}"
    )


@app.get("/runs/{run_id}/report.html")
def show_report(run_id: str, viewer: ViewerDependency) -> Response:
    report = viewer.storage.store.read(_get_report_key(run_id, viewer))
    # The stored file is self-contained, and so has no link to the dashboard.
    navigation = template_environment.get_template("report_navigation.html").render(
        run=viewer.get_authorized_run(run_id)
    )
    content = report.replace(b"<header>", f"<header>{navigation}".encode(), 1)
    return HTMLResponse(content, headers=SECURITY_HEADERS)


@app.get("/runs/{run_id}/suspects.csv")
def download_label_issues(run_id: str, viewer: ViewerDependency) -> Response:
    key = PurePosixPath(_get_report_key(run_id, viewer)).with_name("suspects.csv")
    return Response(
        viewer.storage.store.read(str(key)), headers=SECURITY_HEADERS, media_type="text/csv"
    )


@app.get("/report")
def redirect_to_report(dag: str, dag_run: str, viewer: ViewerDependency) -> Response:
    started_run = find_run(viewer.storage, format_dag_run_origin(dag, dag_run))
    if started_run is None:
        raise HTTPException(404, "This DAG run has no report. Its `finish` task logs any error.")
    if started_run.kind != "train":
        project = viewer.authorize_project(started_run.project)
        return RedirectResponse(f"{get_dashboard_path()}/projects/{project}")
    run = viewer.get_authorized_run(started_run.id)
    suffix = "/report.html" if run.report or run.same_as else ""
    return RedirectResponse(f"{get_dashboard_path()}/runs/{run.id}{suffix}")


@app.get("/compare")
def show_run_comparison(
    viewer: ViewerDependency, run: Annotated[list[str] | None, Query()] = None
) -> Response:
    if not run or len(run) != 2:
        raise HTTPException(400, "Select exactly two runs to compare.")
    sorted_runs = sorted(map(viewer.get_authorized_run, run), key=lambda row: row.started_at)
    older, newer = (get_run_result(viewer.storage, row.id) for row in sorted_runs)
    return render_response(
        "compare.html",
        results=(older, newer),
        comparison=compare_runs(viewer.storage, older, newer),
    )


def _get_report_key(run_id: str, viewer: ViewerDependency) -> str:
    run = viewer.get_authorized_run(run_id)
    if key := (viewer.get_authorized_run(run.same_as) if run.same_as else run).report:
        return key
    raise HTTPException(404, f"Run {run.id} has no report.")


def _create_model_response(
    store: Store, model_directory: str, sha256: dict[str, str], file_stem: str
) -> Response:
    file = store.get_verified_path(f"{model_directory}/{MODEL_FILE}", sha256[MODEL_FILE])
    # Downloads are deleted with their store, so keep it alive until the file is sent.
    return FileResponse(file, filename=f"{file_stem}.keras", background=BackgroundTask(id, store))
