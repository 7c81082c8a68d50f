import socket

import pytest

from kinlore import InputError
from kinlore.engines import ray_address
from kinlore.engines.ray_address import joinable, split


@pytest.fixture
def ports(monkeypatch):
    """A head's port and Ray Client's, which answer, and one that does not."""
    with (
        socket.create_server(("127.0.0.1", 0)) as head,
        socket.create_server(("127.0.0.1", 0)) as client,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        numbers = [each.getsockname()[1] for each in (head, client, deaf)]
        monkeypatch.setattr(ray_address, "CLIENT_PORT", numbers[1])
        monkeypatch.setattr(ray_address, "_is_a_node", lambda: False)
        yield numbers


def test_a_computer_that_is_no_node_joins_through_ray_client(ports, monkeypatch):
    head, client = f"127.0.0.1:{ports[0]}", f"ray://127.0.0.1:{ports[1]}"
    assert [joinable(each) for each in (head, client, "ray://127.0.0.1")] == [client] * 3
    monkeypatch.setattr(ray_address, "_is_a_node", lambda: True)
    assert [joinable(each) for each in (head, client, "auto")] == [head, client, "auto"]


def test_a_cluster_out_of_reach_is_refused_with_the_cause(ports, monkeypatch):
    head, _, deaf = ports
    monkeypatch.setattr(ray_address, "CLIENT_PORT", deaf)
    for address, cause in {
        f"127.0.0.1:{deaf}": "nothing answers at",
        "ray://127.0.0.1": "nothing answers at",
        f"127.0.0.1:{head}": "No Ray node runs on this computer",
        "auto": "only on a cluster's own nodes",
    }.items():
        with pytest.raises(InputError, match=cause):
            joinable(address)


@pytest.mark.parametrize(
    "text", ["head", "http://head:8265", "ray://", "head:x", "h:99999", "[::1"]
)
def test_what_is_no_address_is_refused(text):
    assert split("[::1]:6379") == (False, "[::1]", 6379)
    with pytest.raises(InputError, match="not the address of a Ray cluster"):
        split(text)
