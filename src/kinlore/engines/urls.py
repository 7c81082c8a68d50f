"""How a token travels: where without encryption, and through which proxy."""

import contextlib
import ipaddress
import urllib.request

import httpx

from kinlore.base.errors import InputError


def is_exposed(url: str) -> bool:
    """Whether a request would cross a network unencrypted."""
    return httpx.URL(url).scheme == "http" and not is_local_http(url)


def transport_to(url: str) -> httpx.HTTPTransport:
    """Use the proxy that the environment names for this URL, and read no other."""
    parsed, proxies = httpx.URL(url), urllib.request.getproxies()
    scheme = parsed.scheme if parsed.scheme in proxies else "all"
    # With plain HTTP a proxy would see the token.
    is_direct = is_local_http(url) or urllib.request.proxy_bypass(parsed.netloc.decode())
    proxy = None if is_direct or scheme not in proxies else _read_proxy(scheme, proxies[scheme])
    try:
        return httpx.HTTPTransport(proxy=proxy, trust_env=parsed.scheme == "https" or bool(proxy))
    except OSError as error:
        raise InputError(f"Cannot read the certificates in SSL_CERT_FILE: {error}") from None


def _read_proxy(scheme: str, text: str) -> httpx.Proxy:
    kind, _, address = text.strip().rpartition("://")
    kind = {"": "http", "socks": "socks5"}.get(kind, kind)  # As curl and GNOME write them.
    with contextlib.suppress(ValueError, httpx.InvalidURL):
        if (proxy := httpx.Proxy(f"{kind}://{address}")).url.host:
            return proxy
    raise InputError(  # Without the text, which may hold a password.
        f"{scheme.upper()}_PROXY does not name a proxy that kinlore can use. Write "
        "http://HOST:PORT or socks5://HOST:PORT, or unset it."
    )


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
