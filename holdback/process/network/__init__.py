"""Sockets between nodes, and to the services of stores.

Each socket is a real one that is never bound or connected, so that a gap here cannot send a packet.
"""

from holdback.process.network import lookups, polling, sockets, tls  # noqa: F401
