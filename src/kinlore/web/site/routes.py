"""All the pages for volunteers."""

from fastapi import FastAPI

from kinlore.web.boinc.project import Project
from kinlore.web.site import account, boards, computers, home, sign_in
from kinlore.web.site.visit import Site


def add_routes(app: FastAPI, project: Project) -> None:
    site = Site(app, project)
    for pages in (home, sign_in, account, computers, boards):
        pages.add_routes(site)
