"""A real Prometheus scrapes the daemons, with the alerts and the dashboard's queries that ship."""

import contextlib
import shutil
import subprocess

import pytest
import yaml

from eclusectl.ports import free_port
from tests.deploy.files import DEPLOY, PANEL_QUERIES, ROOT
from tests.deploy.watching import exposed, query
from tests.support.system import system  # noqa: F401
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.acceptance,
    pytest.mark.skipif(
        not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool"
    ),
]

BLOCKED = b"554 5.7.1 Service unavailable; client host [127.0.0.1] blocked using zen.spamhaus.org\r\n"


def promtool(*arguments, given=""):
    done = subprocess.run(["promtool", *arguments], input=given, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def prometheus_scraping(targets, folder):
    endpoint = f"127.0.0.1:{free_port()}"
    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [str(target)]}]}
            for job, target in targets.items()
        ],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={endpoint}"]
    with subprocess.Popen(["prometheus", *options], cwd=folder) as process:
        try:
            yield endpoint
        finally:
            process.kill()


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", ROOT / "tests/deploy/alert_cases.yml")


async def test_prometheus_sees_the_mail_and_alerts_on_a_blocked_ip(system, tmp_path):  # noqa: F811
    await system.receiver()
    await system.receiver("127.0.0.3", script=lambda step, *_: BLOCKED if step == "rcpt" else None)
    system.names.add("strict.test", "MX", "10 mx.strict.test")
    system.names.add("mx.strict.test", "A", "127.0.0.3")
    mta = await system.start()
    targets = {"ecluse-statd": system.statd.config.statd.metrics, "ecluse-mta": mta.config.mta.http}

    with prometheus_scraping(targets, tmp_path) as prometheus:

        async def sees(expression):
            return await eventually(lambda: query(prometheus, expression), 60, 0.5)

        await mta.send("a@d.test", "b@d.test", "c@d.test")
        await sees('ecluse_messages_last_hour{mx="mx.host.test", public_id="one"} == 3')
        await sees('ecluse_deliveries{state="delivered"} == 3')
        assert not await query(prometheus, 'ALERTS{alertstate="firing"}')

        await mta.send(*(f"{number}@strict.test" for number in range(30)))
        (alert,) = await sees('ALERTS{alertstate="firing"}')
        assert (alert["alertname"], alert["public_id"]) == ("EcluseIpBlocked", "one")
        await sees('ecluse:connections:increase30m{mx="mx.strict.test", result="accepted"} > 0')
        for expression in PANEL_QUERIES:
            await sees(expression)

    for text in await exposed(system, mta):
        promtool("check", "metrics", given=text)
