"""`join` behind the proxy that its environment names."""

import os
import socket
import threading

import pytest

from kinlore.base.errors import InputError
from kinlore.engines.remote import RemoteCoordinator
from kinlore.units.protocol import Profile, Unreachable

URL = "https://127.0.0.1:1"


@pytest.fixture(autouse=True)
def no_proxy_yet(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def register():
    RemoteCoordinator(URL, "token", "me", 1).register(Profile(name="me", slots=1))


@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks5h"])
@pytest.mark.parametrize("reply", [b"\5\5\0\1" + bytes(6), b"nonsense"])
def test_a_socks_proxy_is_asked_for_the_server(scheme, reply, monkeypatch):
    def refuse():
        with listening.accept()[0] as connection:
            connection.recv(99)
            connection.sendall(b"\5\0")
            asked.append(connection.recv(99))
            connection.sendall(reply)

    asked = []
    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=refuse, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{listening.getsockname()[1]}/")
        with pytest.raises(Unreachable, match="Cannot reach"):
            register()
    assert asked == [bytes([5, 1, 0, 1, 127, 0, 0, 1, 0, 1])]


@pytest.mark.parametrize("proxy", ["socks4://me:secret@127.0.0.1:2", "http://127.0.0.1:x", "://"])
def test_an_unusable_proxy_is_named_only_if_it_would_be_used(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy)
    with pytest.raises(Unreachable):
        register()
    monkeypatch.setenv("https_proxy", proxy)
    with pytest.raises(InputError, match="HTTPS_PROXY does not name") as refusal:
        register()
    assert "secret" not in str(refusal.value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with pytest.raises(Unreachable):
        register()


def test_missing_certificates_are_named(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(InputError, match="SSL_CERT_FILE"):
        register()
