"""What can be known of the deployment files without running them."""

import configparser

import pytest

from ecluse.config import load
from ecluse.terms import STOP_WITHIN
from ecluse.values import parse_duration
from eclusectl.postgres import SETTINGS
from tests.deploy.files import DEPLOY, ROOT, SERVICES


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_confined_has_time_to_stop_and_publishes_on_loopback_only(name):
    service = SERVICES[name]
    assert service["read_only"] and service["cap_drop"] == ["ALL"]
    assert parse_duration(service["stop_grace_period"]) > STOP_WITHIN
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_the_database_is_tuned_as_the_embedded_one_is():
    options = dict(option.removeprefix("--").split("=") for option in SERVICES["postgres"]["command"])
    tuning = SETTINGS.keys() - {"listen_addresses", "port", "unix_socket_directories", "fsync"}
    assert {name: options.get(name) for name in tuning} == {name: SETTINGS[name] for name in tuning}


def test_the_image_is_built_from_every_package_and_no_config():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    folders = {line[1:] for line in lines if line.startswith("!") and (ROOT / line[1:]).is_dir()}
    assert "*" in lines
    assert folders == {file.parent.name for file in ROOT.glob("*/__init__.py")} - {"tests", "bench"}


@pytest.mark.parametrize("way", ["compose", "systemd"])
def test_a_shipped_config_loads_and_holds_no_secret(way):
    config = load(DEPLOY / way / "serverConf.yaml")
    assert config.statd.secret is None and config.mta.admin_token is None
    assert config.database.reveal().startswith("postgresql://ecluse@")


def test_systemd_lets_the_mta_drain_its_children():
    unit = configparser.ConfigParser()
    unit.read(DEPLOY / "systemd/ecluse-mta.service", "utf-8")
    assert unit["Service"]["KillMode"] == "mixed"
    assert unit["Service"].getint("TimeoutStopSec") > STOP_WITHIN
