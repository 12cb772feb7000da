"""`make chaos`. ECLUSE_CHAOS_SECONDS shortens it, and ECLUSE_CHAOS_SEED chooses other faults."""

import os
import shutil

import pytest

from tests.support.chaos import Chaos
from tests.support.network import Namespaces

pytestmark = pytest.mark.acceptance

LONGEST_FAULT = 50  # Seconds: well past the moment when a lost session's slots go to another host.


@pytest.fixture
def network():
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    with Namespaces().built() as built:
        yield built


async def test_promises_hold_through_crashes_freezes_and_partitions(network, tmp_path, capsys):
    seconds = float(os.environ.get("ECLUSE_CHAOS_SECONDS", "600"))
    seed = int(os.environ.get("ECLUSE_CHAOS_SEED", "1"))
    longest = min(LONGEST_FAULT, seconds / 4)
    with capsys.disabled():
        print()
        await Chaos(tmp_path, network, seconds=seconds, seed=seed, longest_fault=longest).run()
