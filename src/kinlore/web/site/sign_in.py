"""Signing up, in and out, and the two pages that BOINC Manager opens."""

from fastapi import Response

from kinlore.base.errors import InputError
from kinlore.coordinator.store import accounts as account_store
from kinlore.web.boinc import accounts
from kinlore.web.site.visit import Site, Visit

_NEWS = {
    "deleted": "Your account is deleted. Now remove the project in BOINC.",
    "signed-out": "You are signed out.",
}


def add_routes(site: Site) -> None:
    site.get("/signup", _sign_up_page)
    site.post("/signup", _sign_up, signed_in=False)
    site.post("/account", _sign_in, signed_in=False)
    site.post("/account/sign-out", lambda visit: visit.sign_out("account?done=signed-out"))
    site.get("/get_passwd.php", lambda visit: visit.page("lost_password"))
    site.post("/get_passwd.php", _sign_in_to_set_password, signed_in=False)
    site.get("/account_finish.php", _from_the_manager)


def sign_in_page(visit: Visit) -> Response:
    return visit.page("sign_in", news=_NEWS.get(visit.asked("done")))


def new_password(visit: Visit) -> dict[str, str]:
    password, least = visit.field("password"), accounts.LEAST_PASSWORD_LENGTH
    # BOINC Manager hashes a password in the computer's own encoding.
    if len(password) < least or not password.isascii():
        raise InputError(
            f"A password has at least {least} characters, and for BOINC Manager's sake only those "
            "of an English keyboard."
        )
    return accounts.as_the_client_sends(visit.field("email"), password)


def _sign_up_page(visit: Visit, problem: str | None = None) -> Response:
    return visit.page("sign_up", 400 if problem else 200, terms=accounts.TERMS, problem=problem)


def _sign_up(visit: Visit) -> Response:
    try:
        name = account_store.clean_name(visit.field("name"))
        key = accounts.create(visit.project, new_password(visit) | {"user_name": name}, name)
    except InputError as error:
        return _sign_up_page(visit, str(error))
    return visit.sign_in(key, "account?done=signed-up")


def _sign_in(visit: Visit) -> Response:
    try:
        if "key" in visit.form:
            return visit.sign_in(_checked(visit, visit.field("key")), "account")
        given = accounts.as_the_client_sends(visit.field("email"), visit.field("password"))
        return visit.sign_in(accounts.look_up(visit.project, given), "account")
    except InputError as error:
        return visit.page("sign_in", 403, problem=str(error))


def _sign_in_to_set_password(visit: Visit) -> Response:
    try:
        return visit.sign_in(_checked(visit, visit.field("key")), "account#password")
    except InputError as error:
        return visit.page("lost_password", 403, problem=str(error))


def _from_the_manager(visit: Visit) -> Response:
    """The key leaves the address bar at once. A link on another site signs nobody in."""
    if visit.is_from_elsewhere or not visit.asked("auth"):
        return visit.go_to("account")
    try:
        return visit.sign_in(_checked(visit, visit.asked("auth")), "account/finish")
    except InputError as error:
        return visit.page("sign_in", 403, problem=str(error))


def _checked(visit: Visit, key: str) -> str:
    """It may be pasted from BOINC's account file, tags and all."""
    key = key.strip().removeprefix("<authenticator>").removesuffix("</authenticator>").strip()
    if account_store.is_weak(key):
        raise InputError("That is a weak key, which only attaches computers.")
    with visit.database.reading() as connection:
        if account_store.authenticate(connection, key) is None:
            raise InputError("That key is unknown, or has been revoked.")
    return key
