import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from tests.pipeline.harness import PipelineHarness
from tests.support.airflow_api import AirflowClient
from tests.support.servers import DEFAULT_TIMEOUT_SECONDS, find_free_port, wait_until
from trainshed.database.connection import OUTAGE_TIMEOUT_SECONDS
from trainshed.database.context import StorageContext
from trainshed.pipeline.garbage_collection import collect_garbage
from trainshed.pipeline.planning import plan_training
from trainshed.project.definition import Project
from trainshed.project.overrides import Overrides
from trainshed.registry import champions
from trainshed.results.overview import get_project_details
from trainshed_airflow.local import standalone

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MARKUP = "<script>alert(1){{ 6 * 7 }}"
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, minio, postgres):
    """Start Airflow with projects that its user can read and one that they cannot."""
    directory = tmp_path_factory.mktemp("dashboard")
    variables = minio.variables | {
        "TRAINSHED_HOME": str(directory / "home"),
        "TRAINSHED_STORE": f"s3://{minio.create_bucket()}",
        "TRAINSHED_DB": postgres.create_database(),
        "PYTHONPATH": str(ROOT),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.setitem(
            standalone.AIRFLOW_SETTINGS,
            "CORE__AUTH_MANAGER",
            "tests.dashboard.locked_out.RestrictedAuthManager",
        )
        weeks = PipelineHarness(StorageContext.open(), directory, patch)
        first, secret = weeks.run_training(), weeks.run_training(name="secret")
        weeks.run_training(name="secret", data=str(directory / "classified"))
        weeks.add_images(MARKUP)
        second = weeks.run_training(seed=1, metric="macro_f1")
        weeks.run_prediction(weeks.data, directory / "out.csv")
        outline = {"name": "outline", "regroup": {"round": ["disc"], "not": ["square", MARKUP]}}
        multi_target = weeks.run_training(
            name="both", targets=[{"name": "shape"}, outline], metric="macro_f1"
        )
        (directory / "live.yaml").write_text(
            "{name: live, data: data, candidates: [{recipe: scratch}]}"
        )
        with standalone.StandaloneAirflow(find_free_port(), directory) as server:
            api = AirflowClient(server.url, standalone.ADMIN_USERNAME, server.password)
            api.http.headers["Connection"] = "close"
            yield SimpleNamespace(
                server=server,
                api=api,
                get=lambda path: api.http.get(f"{server.url}/trainshed{path}"),
                weeks=weeks,
                first=first.run,
                second=second.run,
                secret=secret.run,
                multi_target=multi_target,
            )


@pytest.fixture(scope="module")
def get_route_paths(site):
    """Return a function that lists the path of every route for a project and run."""
    program = (
        "from trainshed_airflow.dashboard.routes import app; print(*[r.path for r in app.routes])"
    )
    process = subprocess.run(
        [sys.executable, "-c", program],
        env=site.server.variables,
        capture_output=True,
        text=True,
        check=True,
    )
    routes = process.stdout.splitlines()[-1].split()
    assert len(routes) >= 9

    def format_paths(project, run):
        queries = {"/compare": f"?run={site.first}&run={run}", "/report": "?dag=a&dag_run=b"}
        return [
            route.format(name="scratch" if "candidates" in route else project, run_id=run, number=1)
            + queries.get(route, "")
            for route in routes
        ]

    return format_paths


@contextmanager
def stop_server(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def test_every_route_requires_login(site, get_route_paths):
    for path in get_route_paths("shapes", site.second):
        response = requests.get(f"{site.server.url}/trainshed{path}")
        assert response.status_code == 401, path
        assert "shapes" not in re.sub(r'href=".*?"', "", response.text)
    login_path = re.search(r'href="(.*?)"', response.text)[1]
    assert (
        "/auth/login"
        in requests.get(site.server.url + login_path, allow_redirects=False).headers["location"]
    )


def test_project_routes_require_dag_read_permission(site, get_route_paths):
    for path in get_route_paths("secret", site.secret):
        if "secret" in path or site.secret in path:
            assert site.get(path).status_code == 403, path
    assert "shapes" in site.get("/").text
    assert not re.search("secret|classified", site.get("/").text)
    summary = get_project_details(site.weeks.context.database, "secret")
    assert "classified" in summary["attention"][0].message


def test_pages_report_store_outage_without_waiting(site, minio):
    with stop_server(minio):
        for path in ("/", "/projects/shapes"):
            response = site.get(path)
            assert response.ok and "store unavailable" in response.text
        for path in (f"/runs/{site.second}/report.html", "/projects/shapes/versions/2/model"):
            response = site.get(path)
            assert response.status_code == 503 and minio.password not in response.text
            assert response.elapsed.total_seconds() < OUTAGE_TIMEOUT_SECONDS / 2
    assert "store unavailable" not in site.get("/").text


def test_pages_report_database_outage_without_waiting(site, postgres):
    assert site.get("/").ok
    with stop_server(postgres):
        response = site.get("/")
        assert response.status_code == 503 and "Cannot connect to the database" in response.text
        assert response.elapsed.total_seconds() < OUTAGE_TIMEOUT_SECONDS / 2
        assert postgres.password not in response.text
    assert site.get("/").ok


def test_project_page_shows_attention_champion_and_rollback(site, tmp_path):
    context, name = site.weeks.context, "troubled"
    for seed in range(2):
        site.weeks.run_training(name=name, seed=seed)
    champions.promote_version(context, name, 2, actor="ana", reason="")
    champions.roll_back_champion(context, name, actor="ana", reason="Misses rings")
    site.weeks.run_training(name=name, seed=2)
    collect_garbage(context, name, remove=True)
    lock_file = tmp_path / "killed.running"
    lock_file.touch()
    project = Project(name=name, data="data")
    plan_training(context, project, Overrides(), origin=f"command:{lock_file}")

    page = site.get(f"/projects/{name}").text
    assert "training run failed" in page and "stopped before it finished" in page
    assert "rolled back to v1" in page and "v2 promoted" in page and ">Misses rings<" in page
    links = re.findall(r'href="/trainshed([^"]*/model)"', page)
    assert links[0] == f"/projects/{name}/versions/1/model"
    assert all(site.get(link).ok for link in links) and "model removed" in page
    assert links[0] in site.get(f"/projects/{name}?page=2").text


def test_model_downloads_are_limited_to_project(site):
    model_path = site.weeks.read_champion_json()["files"]["model.keras"]["path"]
    expected = site.weeks.context.store.read(f"projects/shapes/{model_path}")
    assert site.get("/projects/shapes/versions/2/model").content == expected
    assert site.get(f"/runs/{site.second}/candidates/scratch/model").content == expected
    for path in (
        "/projects/shapes/versions/9/model",
        f"/runs/{site.second}/candidates/..%2F..%2Fsecret/model",
    ):
        assert site.get(path).status_code == 404


def test_pages_show_primary_metric(site):
    assert "<small>macro F1</small>" in site.get("/").text
    versions = site.get("/projects/shapes").text.partition(">Versions</h2>")[2]
    assert re.findall(r"% <small>(.*?)</small>", versions) == ["macro F1", "accuracy"]
    assert "Validation accuracy" in site.get(f"/runs/{site.first}").text
    for path in (f"/runs/{site.second}", f"/compare?run={site.first}&run={site.second}"):
        assert "Test macro F1" in site.get(path).text


def test_run_page_shows_secondary_targets(site):
    scores = site.multi_target.candidates[0].further_targets["outline"]
    table = site.get(f"/runs/{site.multi_target.run}").text.partition("Further targets")[2]
    assert "<th>outline<td>scratch" in table and "Test macro F1" in table
    expected = [f"{split_scores.macro_f1:.2%}" for split_scores in (scores.validation, scores.test)]
    assert re.findall(r'<td class="n">([\d.]+%)', table) == expected
    assert "Further targets" not in site.get(f"/runs/{site.second}").text


def test_class_names_are_html_escaped(site):
    comparison_html = site.get(f"/compare?run={site.first}&run={site.second}").text
    assert "scratch · seed" in comparison_html
    for page in (comparison_html, site.get(f"/runs/{site.second}/report.html").text):
        assert "&lt;script&gt;alert(1){{ 6 * 7 }}" in page
    for path in (
        "/",
        "/projects/shapes",
        f"/runs/{site.second}",
        f"/runs/{site.second}/report.html",
    ):
        response = site.get(path)
        assert (
            response.ok
            and "<script" not in response.text
            and not re.search("https?://", response.text)
        )


def test_browser_navigates_from_trigger_form_to_report_and_dashboard(site):
    url, dag = site.server.url, "trainshed_train_live"
    wait_until(lambda: dag in site.api.list_dag_ids(), dag, poll_interval=1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(DEFAULT_TIMEOUT_SECONDS * 100)
        expect.set_options(timeout=DEFAULT_TIMEOUT_SECONDS * 100)
        page.goto(f"{url}/dags/{dag}")
        page.locator("input[name=username]").fill(standalone.ADMIN_USERNAME)
        page.locator("input[name=password]").fill(site.server.password)
        page.locator("button[type=submit]").click()
        page.get_by_role("button", name="Trigger").first.click()
        page.get_by_role("spinbutton", name="Epochs").fill("3")
        page.get_by_role("dialog").get_by_role("button", name="Trigger", exact=True).click()

        run = site.api.wait_for_run(dag, 1).wait_for_success()
        assert run.initial_response["conf"]["epochs"] == 3
        page.goto(f"{url}/dags/{dag}/runs/{run.initial_response['dag_run_id']}/tasks/judge/details")
        page.get_by_role("link", name="Report").click()
        expect(page.get_by_role("heading", name="Inside the model")).to_be_visible()
        expect(page.get_by_text(MARKUP).first).to_be_visible()

        page.get_by_role("link", name="live", exact=True).click()
        expect(page.get_by_role("heading", name="Needs attention")).to_be_visible()

        page.goto(f"{url}/dags/{dag}/runs/{run.initial_response['dag_run_id']}")
        page.get_by_role("link", name="Report").click()
        report = page.frame_locator("iframe")
        expect(report.get_by_role("heading", name="Inside the model")).to_be_visible()

        page.get_by_role("link", name="Models").click()
        dashboard = page.frame_locator("iframe")
        dashboard.get_by_role("link", name="shapes").first.click()
        for row in (0, 1):
            dashboard.get_by_role("checkbox").nth(row).check()
        dashboard.get_by_role("button", name="Compare").click()
        expect(dashboard.get_by_role("heading", name="Settings differences")).to_be_visible()

        page.set_viewport_size({"width": 390, "height": 800})
        for path in ("/", "/projects/shapes", f"/runs/{site.second}/report.html"):
            page.goto(f"{url}/trainshed{path}")
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
