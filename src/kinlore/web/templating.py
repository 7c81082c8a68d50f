"""Pages from templates, in which everybody's text stays text."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from kinlore.base.formatting import count, duration, moment, number, percent
from kinlore.base.platform.system import describe_exit
from kinlore.base.sizes import size

_TEMPLATES = Environment(loader=PackageLoader("kinlore.web"), autoescape=True, trim_blocks=True)
_TEMPLATES.filters |= {"size": size, "brief": count, "number": number, "exit": describe_exit}
_TEMPLATES.filters |= {"duration": duration, "moment": moment, "percent": percent}
_HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def page(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status, _HEADERS)


def root_of(request: Request) -> str:
    """Links are relative, so that the pages work under a proxy's path too."""
    return "../" * (request.scope["path"].count("/") - 1) or "./"
