"""Find out how this computer can join a Ray cluster. Ray itself takes minutes to give up."""

import socket
from urllib.parse import urlsplit

import psutil

from kinlore.base.errors import InputError, brief

CLIENT_PORT = 10001  # Where `ray start --head` runs Ray Client's server.
_CONNECT_SECONDS = 10.0


def joinable(address: str | None) -> str:
    """Return what to give `ray.init`: the address, or Ray Client's on the same head."""
    if not address or address == "local":
        raise InputError(
            "--engine ray joins a cluster that exists. Name it with --address HOST:PORT or "
            "RAY_ADDRESS; on one of its nodes, --address auto finds it."
        )
    if address == "auto":
        if not _is_a_node():
            raise InputError(
                "--address auto works only on a cluster's own nodes, and no Ray node runs on "
                f"this computer. Name the head: --address ray://HOST:{CLIENT_PORT}"
            )
        return address
    is_client, host, port = split(address)
    if problem := _why_unreachable(host, port):
        raise InputError(f"Cannot join the Ray cluster at {brief(address)}: {problem}.")
    if is_client:
        return f"ray://{host}:{port}"
    if _is_a_node():
        return address
    if problem := _why_unreachable(host, CLIENT_PORT):
        raise InputError(
            f"No Ray node runs on this computer, so it can join {brief(address)} only through "
            f"Ray Client, and {problem}. Start the head with ray[client] installed, give Ray "
            "Client's port as --address ray://HOST:PORT, or run kinlore on one of the nodes."
        )
    return f"ray://{host}:{CLIENT_PORT}"


def split(address: str) -> tuple[bool, str, int]:
    """Return whether the address is Ray Client's, its host and its port."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or CLIENT_PORT * (parts.scheme == "ray")
    except ValueError:
        host = None
    if not host or not port or parts.scheme not in ("", "ray") or parts.path.strip("/"):
        raise InputError(
            f"{brief(address)} is not the address of a Ray cluster. That is HOST:PORT (the head's "
            f"port is usually 6379), ray://HOST:{CLIENT_PORT} or auto, and not its dashboard's URL."
        )
    return parts.scheme == "ray", f"[{host}]" if ":" in host else host, port


def _is_a_node() -> bool:
    """A driver needs a raylet on its own computer, and Ray too looks among the processes."""
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    return any(name in ("raylet", "raylet.exe") for name in names)


def _why_unreachable(host: str, port: int) -> str | None:
    try:
        socket.create_connection((host.strip("[]"), port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        return f"nothing answers at {host}:{port} ({getattr(error, 'strerror', None) or error})"
    return None
