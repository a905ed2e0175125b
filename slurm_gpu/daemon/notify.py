"""Telling systemd how the daemon is doing."""

import contextlib
import os
import socket


def notify(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(BlockingIOError):
            channel.setblocking(False)
            channel.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def watchdog_seconds() -> float:
    """How often to show signs of life while idle."""
    return min(10.0, int(os.environ.get("WATCHDOG_USEC") or 10**9) / 2e6)
