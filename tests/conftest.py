"""Fixtures for every test: a real PostgreSQL, an empty database in it, and a config that points there."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal
import tempfile
from pathlib import Path

import asyncpg
import pytest

from ecluse.config import Config
from ecluse.values import Secret
from eclusectl import ports
from eclusectl.postgres import Cluster
from tests.support.authority import Authority

# Tests start programs beside live gRPC channels. A fork that only leads to exec needs no care from gRPC,
# whose handlers can crash it.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# In a background job SIGINT is ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests kill processes, not the machine, so the page cache is durable enough.
QUICK = {"fsync": "off", "shared_buffers": "64MB"}
database_numbers = itertools.count()


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in ("ECLUSE_CONFIG", "ECLUSE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@contextlib.contextmanager
def temporary_cluster():
    with tempfile.TemporaryDirectory(prefix="ecluse-") as folder, Cluster(Path(folder), QUICK) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres():
    """The cluster that tests share. To stop or restart one, take `own_postgres`."""
    with temporary_cluster() as cluster:
        yield cluster


@pytest.fixture
def own_postgres():
    with temporary_cluster() as cluster:
        yield cluster


def administer(cluster, statement):
    async def execute():
        connection = await asyncpg.connect(cluster.dsn())
        await connection.execute(statement)
        await connection.close()

    with contextlib.closing(asyncio.new_event_loop()) as loop:  # asyncio.run would unset the test's loop.
        loop.run_until_complete(execute())


@pytest.fixture
def dsn(postgres):
    name = f"test_{next(database_numbers)}"
    administer(postgres, f"CREATE DATABASE {name}")
    yield postgres.dsn(name)
    administer(postgres, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def config(dsn, tmp_path):
    return Config(data_dir=tmp_path / "data", database=Secret(dsn))


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def no_collector():
    """Only what is in no cycle is freed, as between a daemon's rare full collections."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def free_port():
    """A function: each call gives another port."""
    return ports.free_port
