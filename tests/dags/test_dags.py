"""Both DAGs in a real Airflow, triggered as its forms trigger them."""

import ast
import sys

import pytest
from mlflow import MlflowClient

from foresail.demo.processes import Processes
from foresail.demo.servers import Airflow, dags_folder
from foresail.pipeline.ingest import ingest
from support import daily, service, write_config, write_trace


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dags")


@pytest.fixture(scope="module")
def airflow(folder, mlflow_url):
    services = {name: service(name) for name in ("broken", "new", "web")}
    config = write_config(folder, registry=mlflow_url, model_prefix="dags", services=services)
    stuck = daily(3)
    stuck.mean[:600] = 80
    for name, series in (("broken", stuck), ("web", daily(3))):
        ingest(config, name, [write_trace(folder / f"{name}.csv", series)], print)
    with Processes(folder) as processes:
        server = Airflow(processes, folder / "foresail.yaml")
        server.wait()
        yield server


def states(airflow, dag, **form):
    tasks = airflow.call("GET", f"{airflow.run(dag, form)}/taskInstances")["task_instances"]
    return {task["rendered_map_index"] or task["task_id"]: task["state"] for task in tasks}


def test_a_failure_and_a_skip_do_not_stop_another_service(airflow, mlflow_url):
    assert states(airflow, "foresail_retrain") == {
        "services": "success",
        "broken": "failed",
        "new": "skipped",
        "web": "success",
    }
    assert "production" in MlflowClient(mlflow_url).get_registered_model("dags-web").aliases


def test_the_form_picks_a_service_and_a_span(airflow):
    form = {"service": "broken", "from": "2026-03-04"}
    assert states(airflow, "foresail_retrain", **form)["broken"] == "skipped"


def test_a_file_name_from_the_form_stays_text(airflow, folder):
    trace = write_trace(folder / "$(date) {{ ds }}; it's.csv", daily(0.1))
    trace.write_text(trace.read_text().replace("requests", "web,api", 1))
    form = {"file": str(trace), "unit": "count", "column": "web"}
    ran = states(airflow, "foresail_ingest", service="new", **form)
    assert ran == {"services": "success", "new": "success"}
    assert (folder / "foresail-history" / "new" / "2026-03-02.parquet").exists()


def test_a_file_is_never_given_to_every_service(airflow, folder):
    assert states(airflow, "foresail_ingest", file=str(folder / "web.csv"))["services"] == "failed"


def test_the_schedules(airflow):
    dags = airflow.call("GET", "dags")["dags"]
    assert {dag["dag_id"]: dag["timetable_summary"] for dag in dags} == {
        "foresail_ingest": "0 * * * *",
        "foresail_retrain": "20 0 * * *",
    }


def test_the_dags_import_nothing_but_airflow():
    imported = set()
    for node in ast.walk(ast.parse((dags_folder() / "foresail_dags.py").read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [n.name for n in node.names]
            )
            imported |= {name.split(".")[0] for name in names}
    assert imported - sys.stdlib_module_names == {"airflow"}
