"""The deployment files, as far as they can be tried with no Docker engine and no running systemd."""

import asyncio
import graphlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eclusectl.demo.nameserver import NameServer
from eclusectl.demo.receiver import Receiver
from tests.deploy.containers import PROGRAMS, Container
from tests.deploy.files import DEPLOY, ROOT, SERVICES
from tests.deploy.watching import query
from tests.support import network as networks
from tests.support.waiting import eventually

pytestmark = pytest.mark.acceptance

NEEDS = {name: service.get("depends_on", {}) for name, service in SERVICES.items()}
ORDER = list(graphlib.TopologicalSorter(NEEDS).static_order())
SHOW_SECRETS = "sh -c 'cd /var/lib/ecluse; cat admin-token statd-secret pgpass'"
MESSAGE = "From: news@sender.test\nSubject: Hello\n\nHello\n"


def test_docker_compose_accepts_the_file():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and not subprocess.run([*compose, "version"]).returncode:
            done = subprocess.run(
                [*compose, "config", "--services"], cwd=ROOT, text=True, capture_output=True
            )
            assert (done.returncode, done.stderr) == (0, "")
            assert set(done.stdout.split()) == SERVICES.keys()
            return
    pytest.skip("needs docker compose or docker-compose, but no engine")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for unit in DEPLOY.glob("systemd/*.service"):
        text = unit.read_text("utf-8").replace("/opt/ecluse/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text, "utf-8")
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], text=True, capture_output=True)
    assert done.returncode == 0 and "ecluse" not in done.stderr, done.stderr


@pytest.fixture
def network(monkeypatch):
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    if os.geteuid() != 0 or missing:
        pytest.skip(f"needs {', '.join(missing) or 'root'}")
    monkeypatch.setattr(networks, "HOSTS", {name: 11 + index for index, name in enumerate(SERVICES)})
    with networks.Namespaces().built() as built:
        yield built


@pytest.fixture
def stack(network, tmp_path):
    containers = {name: Container(name, tmp_path, network) for name in ORDER}
    yield containers
    for container in containers.values():
        container.kill()


async def test_the_services_start_from_nothing_send_mail_and_are_scraped(stack, network, tmp_path):
    async def execute(name, command, given=""):  # In a thread, so that the practice servers go on.
        return await asyncio.to_thread(stack[name].execute, command, given)

    async def send(name, to):
        await execute(name, f"ecluse send - --to {to}", MESSAGE)

    async def reloads_after_hangup(name):
        await execute(name, "sh -c 'kill -HUP 1'")
        await eventually(lambda: "msg=reloaded" in stack[name].log)

    async def the_mx_was_found_to_be_private():
        listed = await execute("mta-2", "ecluse queue list --state failed --json")
        return "5.4.6" in listed

    async def sees(expression):
        await eventually(lambda: query(f"{network.address('prometheus')}:9090", expression), 90, 0.5)

    async with NameServer(f"{network.subnet}.1", 53) as names, Receiver() as receiver:
        relay = {"host": f"{network.subnet}.101", "tls": "none"}
        await receiver.listen(relay["host"], 25)
        names.add("d.test", "MX", "10 mx.d.test")
        names.add("mx.d.test", "A", relay["host"])
        for container in stack.values():
            container.start()
        secrets = await execute("mta-1", SHOW_SECRETS)
        check_who_can_read_secrets(stack)

        await send("mta-1", "direct@d.test")
        await eventually(the_mx_was_found_to_be_private, 60, 1)

        with (tmp_path / "deploy/compose/serverConf.yaml").open("a") as config:
            print("routes:", json.dumps({"default": {"relay": relay}}), file=config)
        for name in ("mta-1", "mta-2"):
            await reloads_after_hangup(name)
        await send("mta-1", "first@d.test")
        await eventually(lambda: receiver.arrivals, 60)
        await sees("sum(up) == 4 and sum(ecluse_statd_leader) == 1")
        await sees('count(ecluse_deliveries{state="delivered"} == 1) == 2')

        assert "msg=leading" in stack["statd-1"].log
        stack["statd-1"].kill()
        assert await asyncio.to_thread(stack["mta-1"].stop) == 0
        await send("mta-2", "second@d.test")
        await eventually(lambda: len(receiver.arrivals) == 2, 90)
        for name in reversed(ORDER):
            assert name == "statd-1" or await asyncio.to_thread(stack[name].stop) == 0, stack[name].log

        for name in ("setup", "postgres", "mta-1"):
            stack[name].start()
        assert secrets == await execute("mta-1", SHOW_SECRETS)
        assert "second@d.test" in await execute("mta-1", "ecluse queue list --state delivered --json")

    logs = "".join(container.log for container in stack.values())
    assert not [line for line in secrets.split() if line[-64:] in logs]


def check_who_can_read_secrets(stack):
    assert stack["prometheus"].can("cat /var/lib/ecluse-shared/ca.pem")
    assert not stack["prometheus"].can("cat /var/lib/ecluse-shared/database-password")
    superusers = stack["postgres"].execute("psql -Atc 'SELECT rolname FROM pg_roles WHERE rolsuper'")
    assert superusers == "postgres\n"
    assert not stack["postgres"].can("psql --no-password -h 127.0.0.1 -U ecluse -c 'SELECT 1'")
