"""The files that ship for deployment and monitoring, read once."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text("utf-8"))["services"]
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}
PANEL_QUERIES = [
    target["expr"].replace("$job", "ecluse-mta")
    for panel in yaml.safe_load((DEPLOY / "grafana/ecluse.json").read_text("utf-8"))["panels"]
    for target in panel["targets"]
]
