"""Refuses every name and address but loopback, and can keep a server's workers from starting."""

import os
import sys


def _only_loopback(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    # waitress parses its default address, which needs no lookup, even when given a socket.
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] != "0.0.0.0":
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"this process may reach only 127.0.0.1, not {host!r}")


sys.addaudithook(_only_loopback)

if os.environ.get("GUARD_WORKERS") == "False":
    from tonnage.hosts.local.server import Workers

    Workers.start = lambda _: None
