import sys
from types import SimpleNamespace

import pytest

from tests.support.chaos import Chaos, most_connections
from tests.support.network import Loopback


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_promises_hold_through_crashes_and_freezes(tmp_path):
    await Chaos(tmp_path, Loopback(), seconds=18, seed=1, longest_fault=4, postgres={"fsync": "off"}).run()


def test_only_the_sockets_that_an_absent_host_left_open_are_counted_apart():
    def visit(source, opened, closed=None):
        return SimpleNamespace(source=source, opened=opened, closed=closed)

    absences = [("a", 10, 50)]
    assert most_connections([visit("a", 1, 51), visit("b", 40)], absences) == 1
    assert most_connections([visit("a", 1, 51), visit("b", 9)], absences) == 2
    assert most_connections([visit("b", 1, 51), visit("b", 40)], absences) == 2
    assert most_connections([visit("a", 52), visit("b", 40)], absences) == 2
