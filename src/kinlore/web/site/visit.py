"""One request from a browser: who is signed in, the form that it sent, and the ways to answer."""

import hmac
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from kinlore.base.sizes import MB
from kinlore.coordinator.store import sessions
from kinlore.web.boinc.project import Project
from kinlore.web.guards import Refusal, caller_address, read_body
from kinlore.web.templating import page, root_of

_COOKIE = "kinlore_session"
_MOST_FORM_BYTES, _MOST_FIELDS = MB // 4, 2000


class Visit:
    """The cookie is the account's key, encrypted, since the server keeps no key to show."""

    def __init__(self, project: Project, request: Request, form: dict[str, list[str]]) -> None:
        self.project, self.request, self.form = project, request, form
        self.database, self.now = project.workspace.database, project.workspace.clock()
        self._cookie, self.account, self.key = request.cookies.get(_COOKIE, ""), 0, ""
        if self._cookie:
            with self.database.reading() as connection:
                self.account = sessions.account_of(connection, self._cookie, self.now) or 0
        if self.account:
            self.key = project.decrypt(self._cookie) or ""

    @property
    def csrf(self) -> str:
        return self.project.seal("form", self._cookie) if self.account else ""

    @property
    def is_from_elsewhere(self) -> bool:
        """Whether another site made the browser send it. Older browsers say so only in Origin."""
        headers, own = self.request.headers, urlsplit(self.project.url(self.request)).netloc
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = headers.get("origin", f"://{own}").partition("://")[2]
        return origin not in (own, headers.get("host"))

    def field(self, name: str) -> str:
        return self.form.get(name, [""])[0]

    def asked(self, name: str) -> str:
        return self.request.path_params.get(name) or self.request.query_params.get(name, "")

    def number(self, name: str) -> int:
        """Anything else names nothing, as zero does."""
        return int(text) if re.fullmatch("[0-9]{1,18}", text := self.asked(name)) else 0

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        frame = {"project": self.project, "visit": self, "root": root_of(self.request)}
        url = self.project.url(self.request)
        return page(f"site/{template}.html", status, url=url, **frame, **values)

    def go_to(self, path: str) -> Response:
        headers = {"cache-control": "no-store", "referrer-policy": "no-referrer"}
        return RedirectResponse(root_of(self.request) + path, 303, headers)

    def sign_in(self, key: str, then: str) -> Response:
        cookie, response = self.project.encrypt(key), self.go_to(then)
        with self.database.writing() as connection:
            sessions.end(connection, self._cookie)
            sessions.begin(connection, cookie, key, self.now)
        response.set_cookie(_COOKIE, cookie, sessions.SESSION_SECONDS, **self._cookie_flags())
        return response

    def sign_out(self, then: str) -> Response:
        with self.database.writing() as connection:
            sessions.end(connection, self._cookie)
        response = self.go_to(then)
        response.delete_cookie(_COOKIE, **self._cookie_flags())
        return response

    def _cookie_flags(self) -> dict[str, Any]:
        url = urlsplit(self.project.url(self.request))
        secure = url.scheme == "https"
        return {"path": url.path, "secure": secure, "httponly": True, "samesite": "lax"}


Handler = Callable[[Visit], Response]


class Site:
    def __init__(self, app: FastAPI, project: Project) -> None:
        self._app, self.project = app, project

    def get(self, path: str, handler: Handler, *, signed_in: bool = False) -> None:
        async def endpoint(request: Request) -> Response:
            self.project.page_rate.spend(caller_address(request))
            return await run_in_threadpool(self._answer, request, {}, handler, signed_in)

        self._app.add_route(path, endpoint)

    def post(self, path: str, handler: Handler, *, signed_in: bool = True) -> None:
        async def endpoint(request: Request) -> Response:
            body = (await read_body(request, _MOST_FORM_BYTES)).decode(errors="replace")
            try:
                form = parse_qs(body, keep_blank_values=True, max_num_fields=_MOST_FIELDS)
            except ValueError:
                raise Refusal(413, f"A form may have {_MOST_FIELDS:,} fields.") from None
            self.project.admit_password(request, form.get("email", [""])[0])
            return await run_in_threadpool(self._answer, request, form, handler, signed_in)

        self._app.add_route(path, endpoint, ["POST"])

    def _answer(
        self, request: Request, form: dict[str, list[str]], handler: Handler, signed_in: bool
    ) -> Response:
        visit = Visit(self.project, request, form)
        if signed_in and not visit.account:
            return visit.go_to("account")
        if request.method == "POST":
            is_own = hmac.compare_digest(visit.field("csrf").encode(), visit.csrf.encode())
            if visit.is_from_elsewhere or (signed_in and not is_own):
                raise Refusal(403, "That form is out of date, or not this site's. Open it again.")
        return handler(visit)
