"""A submission that is repeated under the same key gets its first receipt, and is not queued again.

A key is stored in the commit that queues its mail. Twins that arrive together both find it free: one
then takes it, and the other looks again.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ecluse.db.connect import Connection, Pool
from ecluse.db.queue import columns
from ecluse.terms import DAY
from mta.errors import Conflict
from mta.intake.submission import Receipt, Submission

KEPT_FOR = 7 * DAY

_RECALL = """
    SELECT tenant, key, digest, receipt
    FROM unnest($1::text[], $2::text[]) AS repeat (tenant, key) JOIN idempotency USING (tenant, key)
"""
_TAKE = """
    INSERT INTO idempotency (tenant, key, digest, receipt)
    SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[], $4::bytea[]) ORDER BY 1, 2
    ON CONFLICT DO NOTHING
    RETURNING receipt
"""


class Taken(Exception):
    """A twin got there first."""


class Entry(NamedTuple):
    tenant: str
    key: str
    digest: bytes
    receipt: bytes


def entry(submission: Submission, receipt: Receipt) -> Entry:
    assert submission.idempotency
    return Entry(submission.tenant, *submission.idempotency, msgspec.msgpack.encode(receipt))


async def recall(pool: Pool, submissions: Sequence[Submission]) -> dict[int, Receipt]:
    """The receipts of those that were accepted before, by their index."""
    keyed = [(index, one.tenant, one.idempotency) for index, one in enumerate(submissions) if one.idempotency]
    if not keyed:
        return {}
    uses = Counter((tenant, idempotency.key) for _, tenant, idempotency in keyed)
    if len(uses) < len(keyed):
        (((_, key), _),) = uses.most_common(1)
        raise Conflict(f"idempotency_key: {key!r} is on two messages of this request")
    known = {(row["tenant"], row["key"]): row for row in await pool.fetch(_RECALL, *columns(uses, 2))}
    receipts = {}
    for index, tenant, (key, digest) in keyed:
        if row := known.get((tenant, key)):
            if row["digest"] != digest:
                raise Conflict(f"idempotency_key: {key!r} was used for a different message")
            receipts[index] = msgspec.msgpack.decode(row["receipt"], type=Receipt)
    return receipts


async def take(connection: Connection, entries: Sequence[Entry]) -> set[Entry]:
    """Store the entries, and return those whose key was taken already."""
    if not entries:
        return set()
    stored = {receipt for (receipt,) in await connection.fetch(_TAKE, *columns(entries, 4))}
    return {one for one in entries if one.receipt not in stored}
