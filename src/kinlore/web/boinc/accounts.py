"""The project's configuration, and making and finding accounts."""

import hashlib
import re
from collections.abc import Mapping

from kinlore.coordinator.dispatch import volunteers
from kinlore.coordinator.store import accounts, app_store
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

TERMS = (
    "Attaching lets this project's operator run programs on your computer, as with any BOINC "
    "project. Attach only if you trust them. Your computer's name, size and the logs of its tasks "
    "are kept until you delete your account."
)
_LEAST_PASSWORD_LENGTH = 6
# BOINC's error numbers, for making an account and for finding one.
_TAKEN, _BAD_NAME, _BAD_EMAIL, _CLOSED = -137, -188, -205, -208
_UNKNOWN, _WRONG_PASSWORD = -136, -206


class AccountError(Exception):
    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.markup = tag("error", error_num=number, error_msg=reason)


def configuration(project: Project, url: str) -> Markup:
    with project.workspace.database.reading() as connection:
        platforms = sorted({platform for platform, _ in app_store.current(connection)})
    return tag(
        "project_config",
        [tag("platforms", [tag("platform", platform_name=name) for name in platforms])]
        * bool(platforms),
        name=project.name,
        master_url=url,
        web_rpc_url_base=url,
        min_passwd_length=_LEAST_PASSWORD_LENGTH,
        account_creation_disabled=not project.is_open,
        client_account_creation_disabled=not project.is_open,
        terms_of_use=TERMS,
    )


def create(project: Project, given: Mapping[str, str]) -> str:
    """Return the account's key. The same request again gives the same."""
    name = " ".join(given.get("user_name", "").split())
    if not project.is_open:
        raise AccountError(_CLOSED, "This project takes accounts by invitation only.")
    if not re.fullmatch(r"[^@\s]{1,100}@[^@\s]{1,150}", given.get("email_addr", "").strip()):
        raise AccountError(_BAD_EMAIL, "That is not an e-mail address.")
    # A number would pass for a host's, where an operator names one or the other.
    if not (0 < len(name) <= 100 and name.isprintable()) or name.isdigit():
        raise AccountError(_BAD_NAME, "A name has 1 to 100 characters, and is not only digits.")
    login, key = _credentials(project, given)
    with project.workspace.database.writing() as connection:
        if volunteers.by_login(connection, login) is None:
            volunteers.sign_up(connection, login, name, key, project.workspace.clock())
        elif accounts.authenticate(connection, key) is None:
            raise AccountError(_TAKEN, "That address has an account, with another password.")
    return key


def look_up(project: Project, given: Mapping[str, str]) -> str:
    login, key = _credentials(project, given)
    with project.workspace.database.reading() as connection:
        if volunteers.by_login(connection, login) is None:
            raise AccountError(_UNKNOWN, "No account has that address.")
        if accounts.authenticate(connection, key) is None:
            raise AccountError(_WRONG_PASSWORD, "The password is wrong, or its key was revoked.")
    return key


def as_the_client_sends(email: str, password: str) -> dict[str, str]:
    digest = hashlib.md5((password + email.strip().lower()).encode(), usedforsecurity=False)
    return {"email_addr": email, "passwd_hash": digest.hexdigest()}


def _credentials(project: Project, given: Mapping[str, str]) -> tuple[str, str]:
    if not re.fullmatch("[0-9a-fA-F]{32}", given.get("passwd_hash", "")):
        raise AccountError(_WRONG_PASSWORD, "passwd_hash must be 32 hexadecimal digits.")
    return project.credentials(given.get("email_addr", "")[:300], given["passwd_hash"])
