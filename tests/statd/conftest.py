import pytest
from msgspec.structs import replace

from ecluse.config import Mta, Statd
from ecluse.statlink import StatLink
from ecluse.values import Endpoint
from statd.engine import core
from tests.statd.running import leads, running
from tests.support.waiting import eventually


@pytest.fixture
def configure(config, free_port):
    """Each call gives the config of another statd on the same database."""

    def another(**changes):
        listen, metrics = (Endpoint("127.0.0.1", free_port()) for _ in range(2))
        return replace(
            config, statd=Statd(listen, metrics), mta=Mta(name="a", stat_servers=(listen,)), **changes
        )

    return another


@pytest.fixture
def brisk(monkeypatch):
    """A new leader's wait for reports is the engine's business, and would cost each test 2 s."""
    monkeypatch.setattr(core, "LISTENING", 0.0)


@pytest.fixture
async def statd(configure, brisk):
    """The config of a statd that leads, in this process."""
    config = configure()
    async with running(config):
        await eventually(lambda: leads(config))
        yield config


@pytest.fixture
async def link(statd):
    async with StatLink(statd) as link:
        yield link
