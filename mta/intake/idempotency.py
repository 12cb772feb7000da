"""A submission that is repeated under the same key gets its first receipt, and is not queued again."""

from collections.abc import Awaitable, Callable, Sequence

import msgspec

from ecluse.db.connect import Connection
from ecluse.db.queue import columns
from mta.errors import Conflict
from mta.intake.submission import Receipt, Submission

KEPT_FOR = 7 * 86_400.0

# A twin that is being committed at this moment makes us wait, and is then seen as taken.
_TAKE = """
    INSERT INTO idempotency (tenant, key, digest)
    SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[]) ORDER BY 1, 2
    ON CONFLICT DO NOTHING
    RETURNING tenant, key
"""
_RECALL = """
    SELECT tenant, key, digest, receipt
    FROM unnest($1::text[], $2::text[]) AS repeat (tenant, key) JOIN idempotency USING (tenant, key)
"""
_REMEMBER = """
    UPDATE idempotency SET receipt = new.receipt
    FROM unnest($1::text[], $2::text[], $3::bytea[]) AS new (tenant, key, receipt)
    WHERE (idempotency.tenant, idempotency.key) = (new.tenant, new.key)
"""

_Key = tuple[str, str]


async def accept_once(
    connection: Connection,
    submissions: Sequence[Submission],
    add: Callable[[Sequence[Submission]], Awaitable[list[Receipt]]],
) -> list[Receipt]:
    """Within a transaction, `add` the submissions that are new, and recall the receipts of the others."""
    keys = [(one.tenant, one.idempotency.key) if one.idempotency else None for one in submissions]
    digests: dict[_Key, bytes] = {}
    for key, one in zip(keys, submissions, strict=True):
        if key and one.idempotency:
            if key in digests:
                raise Conflict(f"idempotency_key: {key[1]!r} is on two messages of this request")
            digests[key] = one.idempotency.digest

    taken = await connection.fetch(_TAKE, *columns(((*key, digest) for key, digest in digests.items()), 3))
    earlier = await _recall(connection, digests, digests.keys() - {tuple(row) for row in taken})
    added = iter(await add([one for key, one in zip(keys, submissions, strict=True) if key not in earlier]))
    receipts = [earlier[key] if key in earlier else next(added) for key in keys]
    new = [
        (*key, msgspec.msgpack.encode(receipt))
        for key, receipt in zip(keys, receipts, strict=True)
        if key and key not in earlier
    ]
    await connection.execute(_REMEMBER, *columns(new, 3))
    return receipts


async def _recall(
    connection: Connection, digests: dict[_Key, bytes], repeats: set[_Key]
) -> dict[_Key | None, Receipt]:
    receipts: dict[_Key | None, Receipt] = {}
    if repeats:
        for tenant, key, digest, receipt in await connection.fetch(_RECALL, *columns(repeats, 2)):
            if digest != digests[tenant, key]:
                raise Conflict(f"idempotency_key: {key!r} was used for a different message")
            receipts[tenant, key] = msgspec.msgpack.decode(receipt, type=Receipt)
    return receipts
