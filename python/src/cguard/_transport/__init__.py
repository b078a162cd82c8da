"""Carries commands to the right server, and tells a server that is slow from one that is gone.

The application's redis-py client says where the servers are and how to log in. redis-py also parses URLs,
hashes keys to slots, judges what a sentinel says, and gives the exception classes. hiredis does the RESP.
The connections are our own, because redis-py's cannot do these through its public interface:

- Never resend. It resends after a timeout, and a resent lease or lock would wait on its own grant.
- Time silence, not work. Its timeouts cover a whole handshake or a whole value, and not the resolver.
- Keep callers out of an outage. It connects, retries and reads a cluster's map inside their calls.
- Share a connection between tasks. It takes one connection, and one write, for each command.
- Deliver invalidations for keys that were read by a module's command.
"""

from cguard._runtime.wire import error_code, pack
from cguard._transport.contract import Dialect, checked
from cguard._transport.node import Node
from cguard._transport.router import Router
from cguard._transport.source import Source, client_at, source_of
from cguard._transport.tracker import Tracker

__all__ = [
    "Dialect",
    "Node",
    "Router",
    "Source",
    "Tracker",
    "checked",
    "client_at",
    "error_code",
    "pack",
    "source_of",
]
