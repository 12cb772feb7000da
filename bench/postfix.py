"""A private Postfix, set up to do its best: cached connections, no flow delay, no log."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench import lab

PORT = 2525
SERVICES = f"""\
127.0.0.1:{PORT} inet n - n - - smtpd
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
tlsproxy unix - - n - 0 tlsproxy
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
"""


@contextlib.contextmanager
def running(connections=20, **changes):
    with tempfile.TemporaryDirectory(prefix="postfix-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for part in ("etc", "queue", "data"):
            (folder / part).mkdir()
        shutil.chown(folder / "data", "postfix")
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": folder / "queue",
            "data_directory": folder / "data",
            "myhostname": "out.sender.example",
            "mydestination": "",
            "mynetworks": "127.0.0.0/8",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "alias_maps": "",
            "smtpd_peername_lookup": "no",
            "in_flow_delay": 0,
            "max_use": 1_000_000,
            "default_process_limit": max(100, connections),
            "initial_destination_concurrency": connections,
            "default_destination_concurrency_limit": connections,
            "smtp_connection_cache_destinations": lab.DOMAIN,
            "smtp_connection_cache_time_limit": "10s",
            "connection_cache_ttl_limit": "10s",
        } | changes
        (folder / "etc/main.cf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
        (folder / "etc/master.cf").write_text(SERVICES)
        subprocess.run(["postfix", "-c", folder / "etc", "start"], check=True, capture_output=True)
        try:
            lab.wait_until(lambda: lab.listens(PORT))
            yield
        finally:
            subprocess.run(["postfix", "-c", folder / "etc", "abort"], check=True, capture_output=True)
