"""The project's configuration, and making and finding accounts.

An account's key is a slow hash of its password, so the server can give it out without storing it.
"""

import contextlib
import hashlib
import re
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Row, select

from kinlore.base.errors import InputError
from kinlore.coordinator.dispatch import volunteers
from kinlore.coordinator.store import accounts, app_store, sessions, teams
from kinlore.coordinator.store.schema import tokens
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

TERMS = (
    "Attaching lets this project's operator run programs on your computer, as with any BOINC "
    "project. Attach only if you trust them. Your e-mail address, your computer's name and its "
    "logs are kept until you delete your account, and are not public. Your credit and how much "
    "your computer lends are public, under a number until you choose a name on the project's site."
)
LEAST_PASSWORD_LENGTH = 6
# BOINC's error numbers. For the first, its Manager shows the project's own message.
REFUSED, UNKNOWN, _TAKEN, _BAD_EMAIL, _WRONG_PASSWORD, _CLOSED = -1, -136, -137, -205, -206, -208
_ADDRESS_TAKEN = "That address has an account already, with another password."


class AccountError(InputError):
    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.number = number
        self.markup = tag("error", error_num=number, error_msg=reason)


def configuration(project: Project, url: str) -> Markup:
    with project.workspace.database.reading() as connection:
        platforms = sorted({app.build.platform for app in app_store.current(connection).values()})
    return tag(
        "project_config",
        [tag("platforms", [tag("platform", platform_name=name) for name in platforms])]
        * bool(platforms),
        name=project.name,
        master_url=url,
        web_rpc_url_base=url,
        min_passwd_length=LEAST_PASSWORD_LENGTH,
        account_creation_disabled=not project.is_open,
        client_account_creation_disabled=not project.is_open,
        terms_of_use=TERMS,
    )


def create(project: Project, given: Mapping[str, str], public_name: str | None = None) -> str:
    """Return the account's key. The same request again gives the same.

    BOINC Manager sends the computer's user name without asking, so `user_name` is never public.
    """
    if not project.is_open:
        raise AccountError(_CLOSED, "This project takes accounts by invitation only.")
    key, credentials = _new_credentials(project, given)
    now = project.workspace.clock()
    with project.workspace.database.writing() as connection:
        if volunteers.by_login(connection, credentials["login"]) is None:
            account = volunteers.sign_up(connection, given.get("user_name", ""), now)
            accounts.update(connection, account, public_name=public_name)
            _store(connection, account, key, credentials, now)
            with contextlib.suppress(InputError):  # As in BOINC, a wrong team stops nothing.
                teams.join(connection, account, given.get("team_name", "")[:200], now)
            return key
    try:
        return look_up(project, given)
    except AccountError as error:
        if error.number != _WRONG_PASSWORD:
            raise
        raise AccountError(_TAKEN, _ADDRESS_TAKEN) from None


def look_up(project: Project, given: Mapping[str, str]) -> str:
    email, database = _email(given), project.workspace.database
    with database.reading() as connection:
        row = volunteers.by_login(connection, project.seal("login", email))
    if row is None:
        raise AccountError(UNKNOWN, "No account has that address.")
    key = _key(given, row.login + (row.salt or ""))
    with database.writing() as connection:
        if accounts.authenticate(connection, key) == row.id:
            if row.address is None:
                learned = {"address": project.encrypt(email), "password": accounts.digest_of(key)}
                accounts.update(connection, row.id, **learned)
            return key
        if _is_revoked(connection, row, key):
            raise AccountError(
                REFUSED, "The operator has revoked this account's key. Ask them for a new one."
            )
    raise AccountError(_WRONG_PASSWORD, "The password is wrong.")


def set_password(project: Project, account: int, given: Mapping[str, str], end_keys: bool) -> str:
    """Return the new key. Attached computers have an earlier one, so those stay unless ended."""
    key, credentials = _new_credentials(project, given)
    now = project.workspace.clock()
    with project.workspace.database.writing() as connection:
        row = accounts.by_id(connection, account)
        if credentials["login"] != row.login:
            if volunteers.by_login(connection, credentials["login"]):
                raise AccountError(_TAKEN, "Another account has that address.")
            if row.login and row.barred_until > now:  # The old one could then sign up again.
                raise AccountError(REFUSED, "An account that is barred cannot change its address.")
        sessions.end_all(connection, account)
        if end_keys:
            accounts.revoke(connection, row.name)
        _store(connection, account, key, credentials, now)
    return key


def as_the_client_sends(email: str, password: str) -> dict[str, str]:
    digest = hashlib.md5((password + email.strip().lower()).encode(), usedforsecurity=False)
    return {"email_addr": email, "passwd_hash": digest.hexdigest()}


def _new_credentials(project: Project, given: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    email, salt = _email(given), secrets.token_hex(8)
    if not re.fullmatch(r"[^@\s]{1,100}@[^@\s]{1,150}", email):
        raise AccountError(_BAD_EMAIL, "That is not an e-mail address.")
    login = project.seal("login", email)
    key = _key(given, login + salt)
    return key, {"login": login, "salt": salt, "address": project.encrypt(email)}


def _store(
    connection: Connection, account: int, key: str, credentials: dict[str, str], now: float
) -> None:
    accounts.update(connection, account, **credentials, password=accounts.digest_of(key))
    accounts.add_token(connection, account, key)
    volunteers.inherit_ban(connection, account, credentials["login"], now)


def _is_revoked(connection: Connection, row: Row[Any], key: str) -> bool:
    if row.password:
        return secrets.compare_digest(row.password, accounts.digest_of(key))
    return not connection.scalar(select(tokens.c.digest).filter_by(account_id=row.id))


def _email(given: Mapping[str, str]) -> str:
    return given.get("email_addr", "")[:300].strip().lower()


def _key(given: Mapping[str, str], salt: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", hashed := given.get("passwd_hash", "").lower()):
        raise AccountError(_WRONG_PASSWORD, "passwd_hash must be 32 hexadecimal digits.")
    return hashlib.scrypt(hashed.encode(), salt=salt.encode(), n=2**14, r=8, p=1)[:16].hex()
