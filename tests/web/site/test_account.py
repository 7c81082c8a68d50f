"""Sessions, passwords, the choice of work, bans, and a volunteer's own computers."""

import re
from pathlib import Path

import pytest
from boinc_project import Visitor, Volunteer, note, open_project, report
from fleet import NO_CORPUS, Host
from support import CORRIDOR, submission_for

from kinlore.api import serving
from kinlore.base.sizes import GB
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.sessions import SESSION_SECONDS
from kinlore.engines import wire
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import PROTOCOL_VERSION
from kinlore.web.boinc.advice import advice_for

SETTINGS = NO_CORPUS | {"population.size": 6}
RUNS, OTHER = Path("runs"), ' other  "one" & +'
ADA = {"email": "ada@example.org", "password": "secret"}


@pytest.fixture
def site():
    with open_project(CORRIDOR, SETTINGS) as site:
        yield site


def test_a_session_begins_with_signing_up_and_ends_on_the_server(site):
    ada = Visitor(site)
    for wrong in ({"password": "short"}, {"password": "geheimß"}, {"email": "x"}, {"name": " "}):
        assert ada.post("signup", **{"name": "Ada"} | ADA | wrong).status_code == 400
    made = ada.post("signup", name="Ada", **ADA)
    cookie = made.history[0].headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "Secure" in cookie) == (
        True,
        True,
        False,
    )
    assert (key := ada.shown("key")) == site.account_call("lookup") and key not in cookie
    assert "another password" in note(
        Visitor(site).post("signup", name="Eve", **ADA | {"password": "guessed"})
    )
    thief = Visitor(site)
    thief.http.cookies.update(ada.http.cookies)
    assert thief.shown("key") == key
    assert ada.send("sign-out") == "You are signed out."
    assert (ada.shown("key"), thief.shown("key")) == (None, None)
    ada.post("account", **ADA)
    assert ada.shown("key") == key
    site.served.now += SESSION_SECONDS
    assert ada.shown("key") is None


def test_no_other_site_can_send_a_form_or_sign_a_browser_in(site):
    pc, ada = site.member()
    others = re.search(r'name="csrf" value="(\w+)"', site.member("eve")[1].get("account"))[1]
    for csrf in ("", others, "é"):
        assert ada.post("account/delete", sure="on", csrf=csrf).status_code == 403
    assert ada.shown("key") == pc.key
    for headers in (
        {"origin": "https://example.org"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ):
        visitor = Visitor(site)
        visitor.http.headers.update(headers)
        assert visitor.post("account", key=pc.key).status_code == 403
        visitor.get(f"account_finish.php?auth={pc.key}")
        assert visitor.shown("key") is None


def test_a_lost_password_is_replaced_with_the_key_and_computers_stay_attached(site):
    pc, elsewhere = site.member(wants=0)
    ada, _ = Visitor(site), site.member("bo")
    ada.post("get_passwd.php", key=f"  <authenticator>{pc.key}</authenticator>")
    assert "Another account" in ada.send("password", email="bo@example.org", password="forgot")
    ada.send("password", **ADA | {"password": "forgot"})
    assert (site.account_call("lookup"), elsewhere.shown("key")) == (-206, None)
    assert site.account_call("lookup", password="forgot") == ada.shown("key") != pc.key
    pc.call()
    assert pc.reply.findtext("userid") == "1"
    ada.send("password", end_keys="on", **ADA)  # The first password does not revive its key.
    assert (pc.call(), "revoked" in pc.told, site.account_call("lookup")) == (
        [],
        True,
        ada.shown("key"),
    )


def test_a_revoked_volunteer_is_told_so_and_comes_back_with_a_new_token(site):
    _, ada = site.member()
    serving.revoke(RUNS, "Real ada")
    assert ada.shown("key") is None
    assert "operator has revoked" in note(ada.post("account", **ADA))
    assert [site.account_call(route) for route in ("create", "lookup")] == [-1, -1]
    assert note(ada.post("account", **ADA | {"password": "guessed"})) == "The password is wrong."
    ada.post("account", key=serving.invite(RUNS, "Real ada"))
    ada.send("password", **ADA)
    assert Volunteer(site, site.account_call("lookup")).call()


def test_every_kind_of_host_takes_only_the_studies_that_are_ticked(site):
    site.served.submit(submission_for(CORRIDOR, SETTINGS, name=OTHER))
    pc, ada = site.member(ncpus=4)
    account = site.served.write(lambda study: accounts.authenticate(study.connection, pc.key))
    running = Host(site.served, Caller("running", account))
    ada.send("work", gpu="on")
    assert (pc.call(), "allows no kind of task" in pc.told) == ([], True)
    assert "Nothing was saved" in ada.send("work", cpu="on", most_tasks="0")
    ada.send("work", cpu="on", most_tasks="2", study=OTHER)
    assert 'value=" other  &#34;one&#34; &amp; +" checked' in ada.get("account")
    assert [b'"study": " other' in task.download() for task in pc.call()] == [True, True]
    assert running.claim().conf.study == OTHER
    ada.send("work", study="another")
    assert Host(site.served, Caller("later", account)).claim() is None
    ada.send("work")
    assert Host(site.served, Caller("later", account)).claim()


def test_only_its_owner_sees_a_computers_name_and_log_and_deleting_removes_them(site):
    pc, ada = site.member(name="adas-pc")
    ada.send("profile", name="Countess")
    pc.earn()
    (task,) = pc.held.values()
    peak = f"<final_peak_working_set_size>{2 * GB}</final_peak_working_set_size>"
    pc.call(report(task.name, state=3, status=198, log="in /home/ada <b>", more=peak))
    paths = f"account/computers/{pc.traits['hostid']}", f"account/tasks/{task.attempt}"
    assert "adas-pc" in ada.get(paths[0]) and paths[1] in ada.get(paths[0])
    told = ("in /home/ada &lt;b&gt;", "2.0 GB", "Computing preferences")
    assert [words for words in told if words not in ada.get(paths[1])] == []
    eve = site.member("eve")[1]
    assert [eve.http.get(path).status_code for path in paths] == [404, 404]
    assert [Visitor(site).http.get(path).url.path for path in paths] == ["/account"] * 2
    assert "Nothing was deleted" in ada.send("delete")
    assert "is deleted" in ada.send("delete", sure="on")
    assert (pc.call(), "key is unknown" in pc.told, site.account_call("lookup")) == ([], True, -136)
    site.served.run(site.served.host())
    assert site.served.status.state == "done"
    site.served.workspace.database.run_alone("VACUUM INTO 'left.db'")
    assert not re.search(rb"adas-pc|Real ada|Countess|/home/ada", Path("left.db").read_bytes())


@pytest.mark.parametrize("who", ["Real ada", "2"])
def test_a_ban_outlasts_deleting_the_account_and_ids_are_not_used_again(site, who):
    pc, ada = site.member(cpid="same", wants=0)
    pc.call()
    serving.set_ban(RUNS, who, True, "Cheating.")
    if who == "Real ada":
        assert "barred" in ada.send("password", **ADA | {"email": "new@example.org"})
    ada.send("delete", sure="on")
    pc, _ = site.member(cpid="same")
    assert (pc.call(), "has banned" in pc.told) == ([], True)
    assert (pc.reply.findtext("userid"), pc.traits["hostid"]) == ("2", "3")
    serving.set_ban(RUNS, "Real ada", False)
    assert pc.call()


def test_a_host_that_stops_is_soon_away(site):
    def states():
        return [host.state for host in site.served.hosts if host.account]

    pc = site.volunteer()
    pc.call()
    site.served.host("killed")
    stopped = site.served.host("ada")
    headers = {"authorization": f"Bearer {pc.key}", wire.HOST_HEADER: stopped.caller.identity}
    headers |= {wire.VERSION_HEADER: str(PROTOCOL_VERSION)}
    site.http.post("api/workers/leave", headers=headers).raise_for_status()
    assert states() == ["online", "online", "away"]
    site.served.now += 180
    assert states() == ["away"] * 3


def test_guesses_at_one_password_are_limited_from_any_number_of_callers(site):
    def guess(number):
        caller = {"x-forwarded-for": f"2001:db8:{number:x}::1"}
        return site.http.get("lookup_account.php?email_addr=ada@example.org", headers=caller)

    assert any(guess(number).status_code == 429 for number in range(999))


@pytest.mark.parametrize("cause", CAUSES)
def test_advice_for_volunteers_names_nothing_that_only_the_operator_can_change(cause):
    for boinc in (True, False):
        advice = advice_for(cause, boinc=boinc)
        assert not re.search(r"learner\.|population\.|_seconds|resume" + "|--" * boinc, advice)
        assert CAUSES[cause].blame != "host" or "do nothing" not in advice
