"""Turn a filter into SQL. Values travel as parameters, never as text of the statement.

Each of the three tables gets a branch of its own, with only the conditions that make sense there. So a
table that cannot hold the wanted state is not read, and `since` leaves older partitions alone.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import UNSET

from ecluse.mail import address
from ecluse.terms import Class, EcluseError, State
from ecluse.values import parse_duration
from mta.records.models import Filter, Selection

EVERY_STATE = frozenset(State)

_OPEN = {
    State.QUEUED: ("waiting", "true"),
    State.SENDING: ("sending", "interrupted_at IS NULL"),
    State.INTERRUPTED: ("sending", "interrupted_at IS NOT NULL"),
}


class Query:
    """A filter, as seen by a caller who is confined to `tenant` unless that is None."""

    def __init__(self, wanted: Filter, tenant: str | None, now: float) -> None:
        self.arguments: list[object] = []
        self._states = EVERY_STATE if wanted.state is UNSET else {wanted.state}
        self._since = None if wanted.since is UNSET else _parse_since(wanted.since, now)
        self._conditions = self._on_delivery(wanted)
        if on_lane := self._on_lane(wanted, tenant):
            self._conditions.append(f"lane IN (SELECT id FROM lane WHERE {' AND '.join(on_lane)})")
        if self._since is not None:
            self._since_parameter = self._bind(self._since, "timestamptz")

    def ids(self, states: Collection[State], before: int | None, limit: int) -> str:
        """A statement for an array of the highest ids below `before`. Mail accepted later has higher ids."""
        page = f"AND id < {before:d}" if before is not None else ""
        order = f"ORDER BY id DESC LIMIT {limit:d}"
        branches = [f"(SELECT id FROM {source} {page} {order})" for _, source in self._sources(states)]
        return f"SELECT ARRAY(SELECT id FROM ({' UNION ALL '.join(branches)}) AS found {order})"

    def counts(self, states: Collection[State]) -> str:
        """A statement for rows of a state and its count."""
        return " UNION ALL ".join(
            f"SELECT {state}::text, count(*) FROM {source} GROUP BY 1"
            for state, source in self._sources(states)
        )

    def _sources(self, states: Collection[State]) -> list[tuple[str, str]]:
        """For each branch, how to spell its state, and its table with a WHERE clause."""
        states = [state for state in states if state in self._states]
        ended = ", ".join(f"'{state}'" for state in states if state not in _OPEN)
        branches = [(f"'{state}'", *_OPEN[state]) for state in states if state in _OPEN]
        branches.append(("state", "ended", f"state IN ({ended})" if ended else "false"))
        return [
            (state, f"{table} AS d WHERE {' AND '.join([own, *self._conditions, *self._recent(table)])}")
            for state, table, own in branches
        ]

    def _recent(self, table: str) -> list[str]:
        if self._since is None:
            return []
        since = self._since_parameter
        if table == "ended":
            return [f"ended_at >= {since}"]
        accepted = f"(SELECT accepted_at >= {since} FROM content WHERE id = d.content)"
        refused = f"EXISTS (SELECT FROM refusal WHERE delivery = d.id AND at >= {since})"
        interrupted = f" OR interrupted_at >= {since}" if table == "sending" else ""
        return [f"({accepted} OR {refused}{interrupted})"]

    def _on_delivery(self, wanted: Filter) -> list[str]:
        conditions = []
        if isinstance(wanted, Selection) and wanted.ids is not UNSET:
            conditions.append(f"id = ANY ({self._bind(wanted.ids, 'bigint[]')})")
        if wanted.recipient is not UNSET:
            recipient = address.parse(wanted.recipient).address
            conditions.append(f"folded(recipient) = folded({self._bind(recipient)})")
        if wanted.cause is not UNSET:
            conditions.append(f"cause = {self._bind(wanted.cause)}")
        if wanted.content is not UNSET:
            conditions.append(f"content = {self._bind(wanted.content, 'bigint')}")
        if wanted.tag is not UNSET:
            conditions.append(
                f"content IN (SELECT id FROM content WHERE tags @> ARRAY[{self._bind(wanted.tag)}])"
            )
        if wanted.message_id is not UNSET:
            conditions.append(self._with_message_id(wanted.message_id.strip("<> ")))
        return conditions

    def _with_message_id(self, bare: str) -> str:
        stored = "content = ANY (ARRAY(SELECT id FROM content WHERE message_id = {}))"
        condition = stored.format(self._bind(f"<{bare}>"))
        number, _, rest = bare.partition(".")
        if not (number.isdecimal() and len(number) < 19):
            return condition
        of_campaign = stored.format(self._bind(f"<{rest}>"))  # See `find.message_id`.
        return f"({condition} OR id = {int(number)} AND {of_campaign})"

    def _on_lane(self, wanted: Filter, tenant: str | None) -> list[str]:
        conditions = [
            f"{column} = {self._bind(value)}"
            for column, value in (("tenant", tenant), ("tenant", wanted.tenant), ("route", wanted.route))
            if isinstance(value, str)
        ]
        if wanted.mail_class is not UNSET:
            conditions.append(f"class = {Class[wanted.mail_class.upper()]:d}")
        if wanted.domain is not UNSET:
            if not (domain := address.ascii_domain(wanted.domain.strip())):
                raise EcluseError(f"domain: {address.show(wanted.domain)} is not a domain name")
            conditions.append(f"domain = {self._bind(domain)}")
        return conditions

    def _bind(self, value: object, kind: str = "text") -> str:
        self.arguments.append(value)
        return f"${len(self.arguments)}::{kind}"


def _parse_since(text: str, now: float) -> float:
    try:
        if ":" in text:
            since: datetime = msgspec.convert(text, Annotated[datetime, msgspec.Meta(tz=True)])
            return max(since.timestamp(), 0.0)
        return max(now - parse_duration(text), 0.0)
    except (ValueError, msgspec.ValidationError):
        advice = "write a duration such as 2h, or a time such as 2027-01-31T08:00:00Z"
        raise EcluseError(f"since: {advice}, not {address.show(text)}") from None
