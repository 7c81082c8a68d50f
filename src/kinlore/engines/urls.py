"""Where a token may travel without encryption."""

import ipaddress

import httpx


def is_exposed(url: str) -> bool:
    """Whether a request would cross a network unencrypted."""
    return httpx.URL(url).scheme == "http" and not is_local_http(url)


def is_local_http(url: str) -> bool:
    """No name but localhost is looked up, since its answer could change before the call."""
    parsed = httpx.URL(url)
    if parsed.scheme != "http":
        return False
    try:
        address = ipaddress.ip_address(parsed.host)
    except ValueError:
        return parsed.host == "localhost"
    return address.is_loopback or address.is_unspecified  # As `serve --host 0.0.0.0` prints it.
