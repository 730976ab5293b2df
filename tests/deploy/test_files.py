"""Static checks of the deployment files, which need no Docker, Kubernetes or Grafana."""

import json
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from busyhour.cli import app
from busyhour.settings import load_settings
from busyhour.web.remote_read import GROUP_METRICS, JOB, NETWORK_METRICS, SERIES_METRICS
from deploy.grafana.generate import render_dashboards
from tests.support.viewer import require_program

DEPLOY = Path(__file__).parents[2] / "deploy"


def load_yaml(name):
    """Parse the YAML file `name` under deploy/."""
    return yaml.safe_load((DEPLOY / name).read_text())


def assert_valid_command(arguments):
    """Assert that `arguments` parse as a `busyhour` command line."""
    name, *options = arguments
    typer.main.get_command(app).commands[name].make_context(name, options)


def test_promtool_accepts_configuration_and_alert_tests():
    # The full check needs the token file, which only the container has. test_stack runs it.
    for command in "check config --syntax-only prometheus.yml", "test rules alerts_test.yml":
        subprocess.run(
            [require_program("promtool"), *command.split()], cwd=DEPLOY / "prometheus", check=True
        )


@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "pager"), ("major", "pager"), ("warning", "warnings")]
)
def test_amtool_accepts_configuration_and_routes_by_severity(severity, receiver):
    amtool, config = require_program("amtool"), DEPLOY / "alertmanager/alertmanager.yml"
    subprocess.run([amtool, "check-config", config], check=True)
    options = f"--config.file={config}", f"--verify.receivers={receiver}", f"severity={severity}"
    subprocess.run([amtool, "config", "routes", "test", *options], check=True)


def test_remote_read_matchers_equal_viewer_metrics():
    entries = load_yaml("prometheus/prometheus.yml")["remote_read"]
    assert {tuple(entry["required_matchers"].items()) for entry in entries} == {
        (("job", JOB),),
        *((("__name__", name),) for name in SERIES_METRICS | NETWORK_METRICS | GROUP_METRICS),
    }


def test_each_alert_has_firing_case_non_firing_case_and_runbook_entry():
    rules = [
        rule for group in load_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]
    ]
    rules = [rule for rule in rules if "alert" in rule]
    names = [rule["alert"] for rule in rules]
    cases = {
        (case["alertname"], "exp_alerts" in case)
        for test in load_yaml("prometheus/alerts_test.yml")["tests"]
        for case in test["alert_rule_test"]
    }
    assert cases == {(name, fires) for name in names for fires in (True, False)}
    assert re.findall(r"^### (.*)", (DEPLOY / "../docs/runbook.md").read_text(), re.M) == names
    assert all(rule["annotations"]["runbook"].endswith(rule["alert"].lower()) for rule in rules)


def test_committed_dashboards_equal_generated_dashboards():
    for path, text in render_dashboards().items():
        assert path.read_text() == text, "run python -m deploy.grafana.generate"


def test_panels_fit_the_grid_and_do_not_overlap():
    for text in render_dashboards().values():
        grid_cells = [
            (x, y)
            for position in (panel["gridPos"] for panel in json.loads(text)["panels"])
            for x in range(position["x"], position["x"] + position["w"])
            for y in range(position["y"], position["y"] + position["h"])
        ]
        assert len(grid_cells) == len(set(grid_cells)) == 24 * (max(y for _, y in grid_cells) + 1)


def test_compose_publishes_on_loopback_only_and_holds_no_secret():
    for service in load_yaml("compose.yml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name, value in service.get("environment", {}).items():
            if re.search("PASSWORD|TOKEN", name):
                assert re.fullmatch(r"\$\{\w+:\?.*\}", value)
        for volume in service.get("volumes", []):
            assert not volume.startswith(".") or (DEPLOY / volume.split(":")[0]).exists()
        if "build" in service:
            assert_valid_command(service["command"])


def test_dockerfile_copies_existing_paths_and_sets_non_root_user():
    text = (DEPLOY / "Dockerfile").read_text()
    copied = {
        name for line in re.findall(r"^COPY ([^-].*) \S+$", text, re.M) for name in line.split()
    }
    dockerignore = (DEPLOY / "Dockerfile.dockerignore").read_text()
    assert copied == set(re.findall(r"^!(.*)", dockerignore, re.M))
    assert all((DEPLOY.parent / name).exists() for name in copied)
    assert re.findall(r"^USER (.*)", text, re.M) == ["10001:10001"]


@pytest.mark.parametrize("name", load_yaml("kubernetes/kustomization.yaml")["resources"])
def test_kubernetes_manifests_match_schemas(name):
    deployment, service = yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
    for manifest in deployment, service:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    pod = deployment["spec"]["template"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert_valid_command(pod["spec"]["containers"][0]["args"])
    assert load_settings(DEPLOY / "kubernetes/busyhour.toml").kafka.topics


def test_worker_mounts_writable_kernel_cache_and_tmp():
    (kernel_cache,) = re.findall(r"NUMBA_CACHE_DIR=(\S+)", (DEPLOY / "Dockerfile").read_text())
    service = load_yaml("compose.yml")["services"]["worker"]
    in_compose = {*service["tmpfs"], *(volume.split(":")[1] for volume in service["volumes"])}
    deployment, _ = yaml.safe_load_all((DEPLOY / "kubernetes/worker.yaml").read_text())
    mounts = deployment["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    in_kubernetes = {mount["mountPath"] for mount in mounts if not mount.get("readOnly")}
    assert in_compose == in_kubernetes == {kernel_cache, "/tmp"}
