"""BOINC Manager's calls, identities, teams, notices, and what other sites read."""

import gzip
import hashlib
import itertools
import re
import shlex
from email.utils import parsedate_to_datetime
from urllib.parse import unquote_plus
from xml.etree import ElementTree

import pytest
from boinc_project import Visitor, Volunteer, open_project, report
from fleet import NO_CORPUS
from hypothesis import given, settings
from hypothesis import strategies as st
from storing import command
from support import CORRIDOR, ROOT

from kinlore import InputError
from kinlore.api import serving
from kinlore.coordinator.store.credit import DAY, Credit
from kinlore.web import caching
from kinlore.web.boinc import markup

HOSTILE = "<b>A & 'é' ]]>"


@pytest.fixture
def site():
    with open_project(CORRIDOR, NO_CORPUS | {"population.size": 12, "env_steps": 24_000}) as site:
        yield site


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def exported(site, name):
    root = ElementTree.fromstring(gzip.decompress(site.http.get(f"stats/{name}.gz").content))
    return [{field.tag: field.text for field in row} for row in root]


def test_the_wizards_calls_lead_to_a_task_and_publish_no_name(site):
    configuration = site.xml("get_project_config.php")
    assert configuration.findtext("web_rpc_url_base") == str(site.http.base_url)
    assert "not public" in configuration.findtext("terms_of_use")
    hashed = md5("secretada@example.org")
    query = f"email_addr=ada%40example.org&passwd_hash={hashed}&user_name=Ada%20Lovelace"
    made = site.http.get(f"create_account.php?{query}&consent_flag=1&source=BOINC%20Manager")
    pc = Volunteer(site, ElementTree.fromstring(made.text).findtext("authenticator"))
    assert pc.earn() > 0
    links = [link.text for link in pc.reply.iterfind("gui_urls/gui_url/url")]
    public = [*links, "hosts", "api/credit", "discoveries", "show_user.php?userid=1&format=xml"]
    answers = [site.http.get(path) for path in [*public, "get_passwd.php"]]
    assert {(a.status_code, "Lovelace" in a.text) for a in answers} == {(200, False)}
    assert "account 1" in site.http.get("leaders").text

    visitor = Visitor(site)
    page = visitor.http.get(f"account_finish.php?auth={pc.key}")
    assert (page.url.path, page.url.query, "Lovelace" in page.text) == (
        "/account/finish",
        b"",
        False,
    )
    assert page.history[0].headers["referrer-policy"] == "no-referrer"
    assert "no team 'none'" in visitor.send("finish", name="Countess", team="none")
    assert "Countess" not in site.http.get("leaders").text
    visitor.send("finish", name="Countess", team="")
    assert "Countess" in site.http.get("leaders").text


def test_any_login_of_the_computer_makes_an_account_that_is_no_hosts_number(site):
    for number, name in enumerate(["1", "1", "", "\x07", "x" * 500]):
        assert len(site.account_call("create", f"{number}@example.org", user_name=name)) == 32
    names = [account.name for account in serving.list_hosts(site.served.workspace.path)[1]]
    assert (names[0], len(set(names)), any(map(str.isdigit, names))) == ("volunteer 1", 5, False)


def test_the_cross_project_id_follows_the_client_unless_its_key_is_weak(site):
    pc, visitor = site.member(wants=0)
    pc.call()
    own = pc.reply.findtext("cross_project_id")
    assert pc.reply.findtext("external_cpid") == md5(f"{own}ada@example.org")
    assert pc.reply.findtext("email_hash") == md5("ada@example.org")
    assert (pc.reply.findtext("userid"), pc.reply.findtext("user_create_time")) == ("1", "1000")
    weak = Volunteer(site, visitor.shown("weak-key"))
    for caller, offered, kept in ((weak, "a" * 32, own), (pc, "x", own), (pc, "a" * 32, "a" * 32)):
        caller.traits["more"] = f"<cross_project_id>{offered}</cross_project_id>"
        caller.call()
        assert caller.reply.findtext("external_cpid") == md5(f"{kept}ada@example.org")
    assert (bool(re.fullmatch("1_[0-9a-f]{32}", weak.key)), len(weak.held)) == (True, 1)
    assert site.xml("am_get_info.php", account_key=weak.key).findtext("error_num") == "-136"
    assert Visitor(site).post("account", key=weak.key).status_code == 403
    assert site.http.get(f"account_finish.php?auth={weak.key}").status_code == 403
    serving.revoke(site.served.workspace.path, "Real ada")
    assert (weak.call(), "revoked" in weak.told) == ([], True)

    invited = site.volunteer("bo", wants=0, more=pc.traits["more"])
    invited.call()  # With no address, its id must not spread to other projects.
    assert (invited.reply.find("cross_project_id"), invited.reply.find("email_hash")) == (
        None,
        None,
    )


def test_a_team_gets_and_keeps_only_what_its_members_earn_in_it(site):
    def team(field):
        return site.xml("team_lookup.php", team_id=1).findtext(field)

    pc, ada = site.member()
    before = pc.earn()
    ada.send("found", team=HOSTILE)
    during = pc.earn() - before
    assert (pc.reply.findtext("teamid"), pc.reply.findtext("team_name")) == ("1", HOSTILE)
    assert float(team("total_credit")) == pytest.approx(during, abs=1e-5) and during > 0
    key = site.account_call("create", "bo@example.org", team_name=HOSTILE.upper())
    assert site.xml("am_get_info.php", account_key=key).findtext("teamid") == "1"
    bo, (_, cy) = Visitor(site), site.member("cy")
    bo.post("account", key=key)
    assert "already" in cy.send("found", team=f" {HOSTILE.lower()}")
    assert "Only a team's founder" in bo.send("team", description="mine")
    assert "begins with https" in ada.send("team", url="javascript:alert(1)")
    ada.send("team", description="<i>We</i>", url="https://example.org/?a&b")
    assert (team("description"), team("url")) == (
        "&lt;i&gt;We&lt;/i&gt;",
        "https://example.org/?a&b",
    )
    assert "no new members" in cy.send("join", team=HOSTILE)
    ada.send("leave")
    pc.earn()
    assert (pc.reply.findtext("team_name"), float(team("total_credit"))) == (
        "",
        pytest.approx(during, abs=1e-5),
    )
    assert bo.send("team", open="on") == "Saved."
    cy.send("found", team="Empty")
    for asked, count in (({"team_ids": "1,2,9"}, 2), ({"team_name": "MPT", "format": "xml"}, 1)):
        assert len(site.xml("team_lookup.php", **asked)) == count
    cy.send("leave")
    serving.remove_team(site.served.workspace.path, HOSTILE)
    assert (team("error_num"), len(site.xml("team_lookup.php", team_ids="1,2"))) == ("-136", 0)
    assert "Join it" in bo.get("account")


def test_the_export_follows_boincs_format_and_names_only_those_who_agree(site):
    pc, ada = site.member(name="adas-laptop", ncpus=1)
    ada.send("found", team="Team")
    credit, others = pc.earn(), site.member("bo")[0].earn()
    assert (exported(site, "user"), exported(site, "host")) == ([], [])
    assert [(t["name"], t["founder_name"]) for t in exported(site, "team")] == [("Team", None)]
    totals = site.xml("stats/tables.xml")
    assert totals.findtext("nusers_total") == "2"
    assert float(totals.findtext("total_credit")) == pytest.approx(credit + others)
    assert site.xml("show_user.php", userid=1, format="xml").find("cpid") is None

    ada.send("profile", name=HOSTILE, export="on")
    (user,), (host,) = exported(site, "user"), exported(site, "host")
    cpid = pc.reply.findtext("external_cpid")
    assert (user["id"], user["name"], user["cpid"], user["teamid"]) == ("1", HOSTILE, cpid, "1")
    assert float(user["total_credit"]) == float(host["total_credit"]) == credit
    assert (host["host_cpid"], host["ncpus"]) == (md5(pc.traits["cpid"] + "ada@example.org"), "1")
    assert "userid" not in host and "adas-laptop" not in str(host)
    head, body = site.http.head("stats/user.gz"), site.http.get("stats/user.gz")
    assert re.fullmatch('"[0-9a-f]+"', head.headers["etag"])
    assert (body.headers["etag"], body.headers.get("content-encoding")) == (
        head.headers["etag"],
        None,
    )
    assert {"<user>", "</user>"} <= set(gzip.decompress(body.content).decode().split("\n"))
    for name in site.xml("stats/db_dump.xml").iterfind("enumeration/filename"):
        assert site.http.get(f"stats/{name.text}.gz").status_code == 200

    site.served.now += 8 * DAY
    faded = float(exported(site, "user")[0]["expavg_credit"]) / float(user["expavg_credit"])
    assert faded == pytest.approx(0.5 ** (8 / 7), rel=0.01)
    gone = [{"id": "1", "cpid": cpid}]
    ada.send("profile", name="Ada")
    assert (exported(site, "user"), exported(site, "user_deleted")) == ([], gone)
    ada.send("profile", name="Ada", export="on", shows_hosts="on")
    assert (exported(site, "host")[0]["userid"], exported(site, "user_deleted")) == ("1", [])
    ada.send("delete", sure="on")
    assert (exported(site, "user"), exported(site, "user_deleted")) == ([], gone)
    assert exported(site, "host_deleted") == [{"id": host["id"], "host_cpid": host["host_cpid"]}]
    assert float(exported(site, "team")[0]["total_credit"]) == credit
    site.served.now += 61 * DAY
    assert exported(site, "user_deleted") == []


def test_account_managers_get_their_answers_and_the_status_counts(site):
    pc, ada = site.member(name="adas-laptop")
    ada.send("profile", name=HOSTILE)
    credit = pc.earn()
    info = site.xml("am_get_info.php", account_key=pc.key)
    assert (info.find("success") is not None, unquote_plus(info.findtext("name"))) == (
        True,
        HOSTILE,
    )
    assert info.findtext("weak_auth") == ada.shown("weak-key")
    own = site.xml("show_user.php", auth=pc.key, format="xml")
    assert own.findtext("cpid") == info.findtext("cpid") == pc.reply.findtext("external_cpid")
    assert (own.findtext("host/domain_name"), float(own.findtext("total_credit"))) == (
        "adas-laptop",
        credit,
    )
    assert site.xml("show_user.php", userid=1, format="xml").find("host") is None
    assert site.xml("show_user.php", userid="9" * 30, format="xml").findtext("error_num") == "-136"
    for call in ("am_set_info", "create_team"):
        assert site.xml(f"{call}.php", account_key=pc.key).findtext("error_num") == "-1"
    states = site.xml("server_status.php", xml=1).find("database_file_states")
    names = "results_in_progress", "results_ready_to_send", "users_with_credit", "hosts_with_credit"
    assert [states.findtext(name) for name in names] == ["1", "11", "1", "1"]


def test_notices_carry_the_news_and_what_a_volunteer_can_fix(site):
    def priorities():
        return [message.get("priority") for message in pc.reply.iter("message")]

    path, pc = site.served.workspace.path, site.volunteer()
    serving.change_news(path, HOSTILE, "<script>\nNext", None)
    (task,) = pc.call()
    feed = site.xml(pc.reply.findtext("rss_feeds/rss_feed/url"))
    news, study = feed.iterfind("channel/item")
    assert (news.findtext("title"), news.findtext("description")) == (
        HOSTILE,
        "&lt;script&gt;<br>Next",
    )
    assert parsedate_to_datetime(study.findtext("pubDate")).timestamp() == 1000
    assert "&lt;script&gt;" in site.http.get("").text
    assert serving.change_news(path, None, "", 1) == []
    with pytest.raises(InputError, match="no news item 1"):
        serving.change_news(path, None, "", 1)
    pc.call()
    assert priorities() == ["low"]
    pc.call(report(task.name, state=3, status=198))
    assert (priorities()[0], "population." in pc.told) == ("notice", False)
    serving.set_ban(path, "ada", True, "<b>")
    pc.call()
    assert (priorities(), "&lt;b&gt;" in pc.told) == (["notice"], True)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text())
def test_any_text_leaves_a_document_well_formed(text):
    assert len(ElementTree.fromstring(markup.tag("user", name=text))) == 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(*[st.lists(st.tuples(st.floats(0, 1e6), st.floats(0, 30 * DAY)), max_size=5)] * 2)
def test_credit_since_a_moment_is_what_was_earned_after_it(earlier, later):
    before = sum((Credit.earned(amount, at) for amount, at in earlier), Credit())
    after = sum((Credit.earned(amount, 30 * DAY + at) for amount, at in later), Credit())
    gain, after = (
        c.as_of(60 * DAY) for c in ((before + after).since(before.as_of(30 * DAY)), after)
    )
    assert (gain.total, gain.recent) == pytest.approx((after.total, after.recent), abs=1e-6)


@pytest.mark.parametrize(("rows", "second"), [(caching.SMALL, 1), (caching.SMALL + 1, 0)])
def test_only_what_is_large_is_kept_between_visitors(rows, second):
    numbers = itertools.count()
    cached = caching.Cached(10**6, lambda: (next(numbers), rows))
    assert (cached.get(), cached.get()) == (0, second)


def test_the_documented_commands_add_news_and_remove_a_team(site):
    site.member()[1].send("found", team="Cheap pills")
    page = (ROOT / "docs/community.md").read_text()
    seen = []
    for line in re.findall("^kinlore (.*)", page, re.M):
        command(*shlex.split(line, comments=True))
        seen.append("design RNA" in site.http.get("notices.php").text)
    assert (seen, len(site.xml("team_lookup.php"))) == ([False, True, True, False], 0)
