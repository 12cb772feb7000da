"""Paths and flows, to and from their protobuf form."""

from ecluse.terms import Class, Flow, Path
from ecluse.v1 import terms_pb2


def path_message(path: Path) -> terms_pb2.Path:
    return terms_pb2.Path(**path._asdict())


def path_from(message: terms_pb2.Path) -> Path:
    return Path(
        message.public_id,
        message.mx,
        message.address,
        message.relay,
        message.source,
        message.helo,
        message.verify,
    )


def flow_message(flow: Flow) -> terms_pb2.Flow:
    path, domain, tenant, mail_class, retry = flow
    return terms_pb2.Flow(
        path=path_message(path), domain=domain, tenant=tenant, mail_class=mail_class, retry=retry
    )


def flow_from(message: terms_pb2.Flow) -> Flow:
    return Flow(
        path_from(message.path), message.domain, message.tenant, Class(message.mail_class), message.retry
    )
