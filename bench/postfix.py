"""Postfix at its best: cached connections, no flow delay, processes that stay, and no log."""

from bench import lab
from tests.support.postfix import Postfix

CONNECTIONS = 20
BEST = {
    "relayhost": "",
    "smtp_dns_support_level": "enabled",
    "maillog_file": "",
    "in_flow_delay": 0,
    "max_use": 1_000_000,
    "initial_destination_concurrency": CONNECTIONS,
    "default_destination_concurrency_limit": CONNECTIONS,
    "smtp_connection_cache_destinations": lab.DOMAIN,
    "smtp_connection_cache_time_limit": "10s",
    "connection_cache_ttl_limit": "10s",
}


def running(**changes):
    return Postfix(**BEST | changes)
