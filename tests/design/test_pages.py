"""A design study's pages, as the public sees them."""

from browser import get, hosting
from fleet import Served

from kinlore.web.server import create_dashboard

TARGETS = [{"name": "<b>easy", "structure": "((((....))))"}, "(.(...).)"]


def test_each_problem_has_a_page_that_names_no_private_host_or_account():
    settings = {"objective": "discovery", "env_steps": 8000, "env_kwargs.targets": TARGETS}
    served = Served("kinlore/RNADesign-v0", settings)
    with hosting(create_dashboard(served.workspace, public=True)) as url:
        assert "Nothing has been found" in get(f"{url}studies/1/problems/0").text
        served.run(served.host("private@example.org"))
        paths = ("", "/problems/0", "/problems/1")
        study, solved, unsolved = (get(f"{url}studies/1{path}").text for path in paths)
        overview = get(f"{url}studies").text
        listed = get(f"{url}api/studies/1/problems").json()["items"]
        history = get(f"{url}api/studies/1/problems/0").json()["history"]["items"]
        assert get(f"{url}studies/1/problems/{2**64}").status_code == 404
    assert [(item["name"], item["solved"]) for item in listed] == [
        ("<b>easy", True),
        ("target-1", False),
    ]
    assert "1 of 2 solved" in overview and "solved, of 2" in overview
    assert history[0]["host"] == "host 2"
    assert "&lt;b&gt;easy" in study
    assert "data:image/svg+xml" in solved
    assert "data:image/svg+xml" in unsolved
    assert "<b>easy" not in study + solved
    assert "private@" not in f"{study}{solved}{listed}{history}"
