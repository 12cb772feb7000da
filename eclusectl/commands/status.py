"""ecluse status"""

import contextlib
import sys
import time
from typing import Any

import click

from eclusectl.cli import json_option, pass_client
from eclusectl.client import ApiError, Client, NoAnswer
from eclusectl.output import format_table, harmless, print_json

REFRESH_EVERY = 2.0
CRITICAL_EXIT = 5
_COLOURS = {"ok": "green", "warning": "yellow", "critical": "red"}
_COLUMNS = {
    "Destination": "name",
    "Route": "route",
    "Due": "due",
    "Sending": "sending",
    "Scheduled": "scheduled",
    "Overdue": "overdue",
    "Last minute": "sent_last_minute",
    "Verdict": "verdict",
}


@click.command()
@click.argument("search", required=False)
@click.option("--tz", metavar="ZONE", help="Show times in this zone, such as Europe/Paris. Default: UTC.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, help="Destinations to show. Default: 20.")
@click.option("--watch", "-w", is_flag=True, help="Refresh every 2 seconds, until Ctrl-C.")
@json_option
@pass_client
def command(client: Client, /, watch: bool, as_json: bool, **query: object) -> None:
    """Show what waits, why, and until when.

    SEARCH is part of a destination's name, route or domain. The exit code is 5 if the health is critical.

    \b
    ecluse status --tz Europe/Paris
    ecluse status yahoo --watch
    """
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(client, query, as_json)
        return
    status = client.get("/v1/status", **query)
    _show(status, as_json)
    if status["health"]["level"] == "critical":
        sys.exit(CRITICAL_EXIT)


def _watch(client: Client, query: dict[str, object], as_json: bool) -> None:
    """An mta that restarts is waited for. A wrong token or zone will not mend itself."""
    while True:
        try:
            status = client.get("/v1/status", **query)
        except (NoAnswer, ApiError) as error:
            if error.exit_code != NoAnswer.exit_code:
                raise
            click.clear()
            click.echo(f"ecluse: {harmless(str(error))}", err=True)
        else:
            click.clear()
            _show(status, as_json)
        time.sleep(REFRESH_EVERY)


def _show(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    level, sentence = status["health"]["level"], harmless(status["health"]["sentence"])
    click.echo(f"{click.style(level.upper(), fg=_COLOURS[level], bold=True)}  {sentence}")
    counts = [f"{count:,} {state}" for state, count in status["counts"].items() if count or state == "queued"]
    click.echo(f"{', '.join(counts)}; {status['sent_last_minute']:,} sent in the last minute")
    if destinations := status["destinations"]:
        _show_destinations(destinations)
    if more := status["destinations_total"] - len(destinations):
        click.echo(f"\n{more:,} more: give part of a name, or --limit.")


def _show_destinations(destinations: list[dict[str, Any]]) -> None:
    rows = [[destination[field] for field in _COLUMNS.values()] for destination in destinations]
    heading, *lines = format_table(list(_COLUMNS), rows).split("\n")
    click.echo(f"\n{heading}")
    for line, destination in zip(lines, destinations, strict=True):
        click.echo(f"{line}\n    {harmless(destination['sentence'])}")
        if limits := destination["limits"]:
            click.secho(f"    {harmless(limits)}", dim=True)
