"""A throwaway Écluse: PostgreSQL and real daemons in one folder, driven through the HTTP API.

The receivers share our event loop and note the time of all that they see, so nothing here may block it.
"""

import asyncio
import base64
import json
import secrets
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import yaml

from ecluse.config import load
from ecluse.terms import EcluseError
from ecluse.values import Secret
from eclusectl.client import Client
from eclusectl.postgres import Cluster
from eclusectl.up import Daemon

Settings = dict[str, Any]

START_WITHIN = 60.0
STOP_WITHIN = 5.0  # After that it is killed: its queue is about to be thrown away.
POLL = 0.1
BATCH = 500


class Node(Daemon):
    """A daemon and its configuration."""

    def __init__(self, module: str, path: Path, token: Secret, prefix: Sequence[str]) -> None:
        super().__init__(module, path, log_file=path.with_suffix(".log"), prefix=prefix)
        self.module = module
        self.name = path.stem
        self.config = load(path)
        self.token = token

    @property
    def log(self) -> str:
        assert self.log_file
        return self.log_file.read_text(errors="replace")

    def check(self) -> None:
        if not self.running:
            last_words = [line.strip(" |") for line in self.log.splitlines() if line.strip(" +-")][-1:]
            raise EcluseError(f"{self.name} has stopped: {''.join(last_words)}")

    async def call(self, path: str, body: object = None, *, token: Secret | None = None) -> Any:
        """GET from this mta, or POST if there is a body."""
        client = Client(self.config, token=token or self.token, timeout=10.0)
        return await asyncio.to_thread(client.request, "GET" if body is None else "POST", path, body)

    async def submit(self, messages: Sequence[object], token: Secret | None = None) -> dict[str, int]:
        """Return the id of each recipient's delivery."""
        ids: dict[str, int] = {}
        for start in range(0, len(messages), BATCH):
            answer = await self.call("/v1/messages", messages[start : start + BATCH], token=token)
            ids |= {delivery["to"]: delivery["id"] for delivery in answer["deliveries"]}
        return ids

    async def states(self, ids: Mapping[str, int]) -> dict[str, str]:
        return {to: (await self.call(f"/v1/deliveries/{id_}"))["state"] for to, id_ in ids.items()}

    async def apply_rules(self, rules: Iterable[object]) -> None:
        file = base64.b64encode(json.dumps({"limits": list(rules)}).encode()).decode()
        version = (await self.call("/v1/limits"))["version"]
        edit = {"action": "apply", "file_base64": file}
        await self.call("/v1/limits/confirm", {"edit": edit, "version": version, "by": "demo"})


class Installation:
    def __init__(self, folder: Path, postgres: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.cluster = Cluster(
            folder, {"shared_buffers": "64MB", "max_wal_size": "256MB", **(postgres or {})}
        )
        self.token = Secret(secrets.token_hex(16))
        self.nodes: list[Node] = []
        self._secret = secrets.token_hex(16)
        self._parent = ThreadPoolExecutor(1)  # A process dies with the thread that started it.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._parent:
            await self.in_parent(self._stop)

    @property
    def statds(self) -> list[Node]:
        return [node for node in self.nodes if node.module == "statd"]

    @property
    def mtas(self) -> list[Node]:
        return [node for node in self.nodes if node.module == "mta"]

    async def in_parent(self, job: Callable[[], object]) -> None:
        """Whatever starts a process must go through here."""
        await asyncio.get_running_loop().run_in_executor(self._parent, job)

    def add(self, module: str, name: str, settings: Settings, prefix: Sequence[str] = ()) -> Node:
        """A statd or an mta, with the folder and the secrets filled in."""
        settings = {
            "data_dir": str(self.folder),
            **settings,
            "statd": {"secret": self._secret, **settings.get("statd", {})},
            "mta": {"name": name, "admin_token": self.token.reveal(), **settings.get("mta", {})},
        }
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(settings, sort_keys=False))
        self.nodes.append(Node(module, path, self.token, prefix))
        return self.nodes[-1]

    async def start(self) -> None:
        """Start the daemons, and return once every mta reaches a leading statd."""
        for node in self.nodes:
            await self.in_parent(node.start)
        deadline = time.monotonic() + START_WITHIN
        for mta in self.mtas:
            while True:
                self.check()
                try:
                    await mta.call("/v1/limits")
                    break
                except EcluseError as error:
                    if time.monotonic() > deadline:
                        raise EcluseError(f"{mta.name} did not start: {error}") from None
                await asyncio.sleep(POLL)

    def check(self) -> None:
        for node in self.nodes:
            node.check()

    def _stop(self) -> None:
        for mta in self.mtas:
            mta.send_signal(signal.SIGTERM)  # So that it reaps its children.
        deadline = time.monotonic() + STOP_WITHIN
        while any(mta.running for mta in self.mtas) and time.monotonic() < deadline:
            time.sleep(POLL / 4)
        for node in self.nodes:
            node.kill()
        self.cluster.stop(immediate=True)
