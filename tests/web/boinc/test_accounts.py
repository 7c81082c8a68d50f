"""Accounts, and the operator's keys and apps."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from boinc_project import Volunteer, open_project, write_app
from fleet import NO_CORPUS
from support import CORRIDOR, cli, cli_json

from kinlore import InputError
from kinlore.api import app_build, boinc
from kinlore.coordinator.store.backup import back_up
from kinlore.web.boinc.accounts import as_the_client_sends

ADA = as_the_client_sends("Ada@example.org", "secret") | {"user_name": "<i>Ada</i>"}
RUNS = Path("runs")


def call(site, route, **changes):
    answer = ElementTree.fromstring(
        site.http.get(f"{route}_account.php", params=ADA | changes).text
    )
    return answer.findtext("authenticator") or int(answer.findtext("error_num"))


def stored():
    return b"".join(file.read_bytes() for file in RUNS.glob("kinlore.db*"))


def test_an_account_is_made_and_found_and_no_secret_of_it_is_stored():
    with open_project() as site:
        assert call(site, "lookup") == -136
        key = call(site, "create")
        assert call(site, "create") == call(site, "lookup", email_addr="ADA@example.org") == key
        assert [call(site, route, passwd_hash="0" * 32) for route in ("create", "lookup")] == [
            -137,
            -206,
        ]
        assert call(site, "create", email_addr="x") == -205
        assert call(site, "create", email_addr="namesake@example.org") not in (key, -137, -188)
        pc = Volunteer(site, key)
        assert (len(pc.call()), pc.reply.findtext("user_name")) == (1, "<i>Ada</i>")
        assert not any(
            secret.encode() in stored() for secret in (key, ADA["passwd_hash"], "@example")
        )
        refused = next(a for _ in range(999) if (a := site.http.get("lookup_account.php")).is_error)
        assert refused.status_code == 429
        assert "Wait a moment" in ElementTree.fromstring(refused.text).findtext("error_msg")


def test_a_project_by_invitation_makes_no_account_and_takes_a_token_as_a_key():
    with open_project(invite_only=True, public_url="https://example.org/k") as site:
        assert call(site, "create") == -208
        assert "<account_creation_disabled/>" in site.http.get("get_project_config.php").text
        lines = site.http.get("").text.splitlines()
        assert '<link rel="boinc_scheduler" href="https://example.org/k/boinc/scheduler">' in lines
        assert Volunteer(site, cli_json("invite", "bo")["token"]).call()


def test_a_key_is_private_and_never_replaced():
    assert "boinc keygen" in cli("boinc", "bundle", code=2).stderr
    key = Path(cli_json("boinc", "keygen")["private_key"])
    before = key.read_bytes()
    for other in (None, Path("other.pem")):
        with pytest.raises(InputError, match="never replaced"):
            boinc.keygen(RUNS, other)
    assert (key.read_bytes(), key.stat().st_mode & 0o77) == (before, 0)


def signed_elsewhere(name, home):
    bundle = app_build.read_bundle(write_app(name, name), Path())
    app_build.write_bundle(boinc._signed(bundle, boinc._private_key(Path(home), None)), Path(name))
    return Path(name)


def test_an_app_from_another_machine_needs_no_private_key_on_the_server():
    for home in ("laptop", "stranger"):
        boinc.keygen(Path(home), None)
    assert boinc.add(RUNS, signed_elsewhere("first", "laptop"), None).version == 1
    assert not list(RUNS.rglob("*.pem"))
    Path("cut").write_bytes(Path("first").read_bytes()[:-30])
    with zipfile.ZipFile("first") as source, zipfile.ZipFile("forged", "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb'(?<="signature": ")...', b"000", source.read(name)))
    refused = {signed_elsewhere("second", "stranger"): "not the one in", Path("cut"): "damaged"}
    refused |= {write_app("unsigned"): "Name it with --key", Path("forged"): "signature is wrong"}
    for file, reason in refused.items():
        with pytest.raises(InputError, match=reason):
            boinc.add(RUNS, file, None)
    assert len(boinc.list_apps(RUNS)) == 1


def test_a_withdrawn_app_gives_way_to_the_one_before_under_a_higher_number():
    def sent():
        pc = site.volunteer()
        pc.call()
        url = pc.reply.find("file_info[file_signature][2]").findtext("download_url")
        return pc.reply.findtext("result/version_num"), url

    with open_project(CORRIDOR, NO_CORPUS | {"population.size": 6}) as site:
        good = sent()
        assert cli_json("boinc", "add", write_app("bad", "bad"))["version"] == 2
        bad = sent()
        boinc.withdraw(RUNS, 2)
        assert (bad[0], sent()) == ("2", ("3", good[1]))
        assert [site.http.get(url).status_code for _, url in (good, bad)] == [200, 404]
        back_up(site.served.workspace, Path("copy"))
    assert [is_sent for _, is_sent in boinc.list_apps(Path("copy"))] == [False, False, True]
    assert (
        len(list(Path("copy/boinc").rglob("*.zip"))) == len(list(Path("copy").rglob("*.pem"))) == 1
    )
