"""The volunteers' pages in a real browser, at a phone's width, in light and in dark."""

import shutil

from boinc_project import open_project, report
from playwright.sync_api import sync_playwright
from support import CORRIDOR

from kinlore.api import serving

HOSTILE = "<img src=x onerror=alert(1)>" + "W" * 60
SETTINGS = {"env_steps": 12_000, "population.size": 3, "corpus.solved_seeds": 2}
PATIENCE_MS = 600_000  # It only ends a test that would hang.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PUBLIC = ["", "signup", "account", "get_passwd.php", "leaders", "teams", "teams/1", "discoveries"]
PUBLIC += ["show_user.php?userid=1", "server_status.php", "stats/", "no/such/page"]
# The lowest contrast of any text, as WCAG 2 defines it.
CONTRAST = """() => {
  const luminance = color => color.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = element => {
    const color = getComputedStyle(element).backgroundColor;
    return color == "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : color;
  };
  return Math.min(...[...document.querySelectorAll("body *:not(progress, [type=checkbox])")]
    .map(element => luminance(getComputedStyle(element).color) / luminance(behind(element)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
}"""


def look_at(page, path):
    page.goto(path)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(CONTRAST) >= 4.5, (path, scheme)
    return page.locator("main").inner_text()


def test_a_newcomer_signs_up_joins_a_team_and_reads_every_page():
    with (
        open_project(CORRIDOR, SETTINGS | {"description": HOSTILE}) as site,
        sync_playwright() as playwright,
    ):
        pc, ada = site.member(name=HOSTILE.replace("<", "&lt;"))
        ada.send("profile", name=HOSTILE)
        ada.send("found", team=HOSTILE)
        ada.send("team", description=HOSTILE, url=f"https://{'w' * 90}", open="on")
        serving.change_news(site.served.workspace.path, HOSTILE, HOSTILE, None)
        (failed,) = pc.call()
        pc.call(report(failed.name, state=3, status=198, log=HOSTILE))
        site.served.run(
            site.served.host("Real ada"), until=lambda lease: lease.conf.generation == 2
        )

        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, timeout=PATIENCE_MS
        )
        phone = {"width": 320, "height": 640}
        page = browser.new_page(base_url=str(site.http.base_url), viewport=phone)
        page.set_default_timeout(PATIENCE_MS)
        texts = {path: look_at(page, f"./{path}") for path in PUBLIC}
        shown = [path for path, text in texts.items() if HOSTILE in text]
        assert shown == ["", "leaders", "teams", "teams/1", "discoveries", "show_user.php?userid=1"]
        assert texts["no/such/page"].startswith("Not found")
        page.click("text=Home")
        page.click("a:text-is('Sign up')")
        for name, value in {"name": "Bo", "email": "bo@example.org", "password": "secret"}.items():
            page.fill(f"[name={name}]", value)
        page.click("text=Agree and sign up")
        page.click("text=Show my keys")
        assert page.inner_text("#key") == site.account_call("lookup", "bo@example.org")
        page.goto("team_display.php?teamid=1")
        page.click("text=Join this team")
        assert "You have joined" in page.inner_text("[role=status]")
        page.check("[name=study]")
        page.click("text=Save the choice of work")
        assert page.is_checked("[name=study]")
        page.click("button:text-is('Sign out')")

        own = [
            "account",
            f"account/computers/{pc.traits['hostid']}",
            f"account/tasks/{failed.attempt}",
        ]
        assert "Welcome" in look_at(page, f"account_finish.php?auth={pc.key}")
        assert [HOSTILE in look_at(page, path) for path in own] == [True] * 3
        refused = next(
            a for _ in range(9999) if (a := ada.post("account", key="")).status_code == 429
        )
        assert ("<h1>Too many requests" in refused.text, refused.headers["retry-after"]) == (
            True,
            "1",
        )
