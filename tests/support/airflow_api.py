"""A client of Airflow's REST API, for tests that drive a real scheduler."""

from urllib.parse import quote

import requests

from tests.support.servers import wait_until


class AirflowClient:
    def __init__(self, url, user, password):
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False
        login = self.http.post(f"{url}/auth/token", json={"username": user, "password": password})
        login.raise_for_status()
        self.http.headers["Authorization"] = f"Bearer {login.json()['access_token']}"

    def request(self, method, path, body=None):
        # The server closes idle connections, which would race with the next request.
        headers = {"Connection": "close"}
        response = self.http.request(method, f"{self.url}/api/v2{path}", json=body, headers=headers)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path):
        return self.request("GET", path)

    def list_dag_ids(self):
        return {dag["dag_id"] for dag in self.get("/dags")["dags"]}

    def trigger_dag(self, dag_id, **form):
        wait_until(lambda: dag_id in self.list_dag_ids(), dag_id, poll_interval=1)
        run = self.request("POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": form})
        return DagRunClient(self, run)

    def list_dag_runs(self, dag_id):
        runs = self.get(f"/dags/{dag_id}/dagRuns?order_by=id")["dag_runs"]
        return [DagRunClient(self, run) for run in runs]

    def wait_for_run(self, dag_id, number):
        """Wait for and return the DAG's run with the 1-based index `number`."""
        runs = wait_until(lambda: self.list_dag_runs(dag_id)[number - 1 :], dag_id, poll_interval=1)
        return runs[0]

    def list_asset_events(self, uri):
        events = self.get("/assets/events?order_by=timestamp")["asset_events"]
        return [event["extra"] for event in events if event["uri"] == uri]


class DagRunClient:
    def __init__(self, airflow, run):
        self.airflow, self.initial_response = airflow, run
        self.path = f"/dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'])}"

    def get_state(self):
        return self.airflow.get(self.path)["state"]

    def wait_for_completion(self):
        wait_until(lambda: self.get_state() in ("success", "failed"), self.path, poll_interval=1)
        return self.get_state()

    def wait_for_success(self):
        """Wait for the run to finish; unless it succeeds, raise with the failed tasks' logs."""
        if self.wait_for_completion() != "success":
            failed = [name for name, state in self.get_task_states().items() if state == "failed"]
            raise AssertionError(
                "\n\n".join(f"{name}:\n{self.get_task_log(name)}" for name in failed)
            )
        return self

    def get_task_instances(self):
        """Return task instances by task id, or by `task_id[label]` for mapped tasks."""
        task_instances = self.airflow.get(f"{self.path}/taskInstances")["task_instances"]
        return {
            task["task_id"]
            + (f"[{task['rendered_map_index']}]" if task["map_index"] >= 0 else ""): task
            for task in task_instances
        }

    def get_task_states(self):
        return {name: task["state"] for name, task in self.get_task_instances().items()}

    def get_task_log(self, name):
        task = self.get_task_instances()[name]
        path = f"{self.path}/taskInstances/{task['task_id']}/logs/{task['try_number']}"
        entries = self.airflow.get(f"{path}?map_index={task['map_index']}")["content"]
        return "\n".join(
            entry["event"] + "".join(f": {e['exc_value']}" for e in entry.get("error_detail") or ())
            for entry in entries
        )

    def wait_for_log(self, task_id, text):
        """Wait until the running task, mapped or not, has logged the text."""

        def is_logged():
            assert self.get_state() in ("queued", "running"), self.get_task_states()
            running = [name for name, state in self.get_task_states().items() if state == "running"]
            return any(
                text in self.get_task_log(name) for name in running if name.startswith(task_id)
            )

        wait_until(is_logged, f"{text!r} in the log of {task_id}", poll_interval=1)

    def get_trainshed_run_id(self):
        entry = self.airflow.get(f"{self.path}/taskInstances/plan/xcomEntries/return_value")
        return entry["value"]

    def wait_for_approval_request(self):
        path = f"{self.path}/hitlDetails"
        wait_until(lambda: self.get_task_states().get("ask") == "deferred", path, poll_interval=1)
        return self.airflow.get(path)["hitl_details"][0]

    def submit_approval_response(self, option, reason):
        body = {"chosen_options": [option], "params_input": {"why": reason}}
        self.airflow.request("PATCH", f"{self.path}/taskInstances/ask/-1/hitlDetails", body)
        return self

    def mark_failed(self):
        self.airflow.request("PATCH", self.path, {"state": "failed"})
