"""The containers' health check: fail unless the URL answers 200. The image has no curl."""

import ssl
import sys
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

context = ssl.create_default_context(cafile="/var/lib/ecluse-shared/ca.pem")
no_proxy = ProxyHandler({})  # Docker may hand its own proxy to every container.
build_opener(no_proxy, HTTPSHandler(context=context)).open(sys.argv[1], timeout=8)
