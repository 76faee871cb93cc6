import socket


def listen(host: str = "127.0.0.1", port: int = 0, backlog: int | None = None) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=backlog)
    # Inherited by each connection. Without it, a small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
