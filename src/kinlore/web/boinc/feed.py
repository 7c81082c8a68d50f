"""The news feed that BOINC Manager shows under Notices: the operator's news, and new studies."""

from email.utils import formatdate

from sqlalchemy import select

from kinlore.coordinator.store import news
from kinlore.coordinator.store.schema import studies
from kinlore.web.boinc.markup import Markup, as_html, tag
from kinlore.web.boinc.project import Project

PATH, POLL_SECONDS = "notices.php", 6 * 3600
_MOST_ITEMS = 20


def rss(project: Project, url: str) -> Markup:
    served = select(studies.c.id, studies.c.name, studies.c.created_at, studies.c.settings)
    served = served.filter_by(served=True).order_by(studies.c.id.desc()).limit(_MOST_ITEMS)
    with project.workspace.database.reading() as connection:
        items = [
            (row.created_at, row.title, row.text, f"{url}#news-{row.id}")
            for row in news.latest(connection, _MOST_ITEMS)
        ]
        for row in connection.execute(served):
            text = row.settings.get("description") or f"It works on {row.settings['env']}."
            items.append((row.created_at, f"New study: {row.name}", text, f"{url}studies/{row.id}"))
    parts = [
        tag(
            "item",
            title=title,
            link=link,
            guid=link,
            description=as_html(text).replace("\n", "<br>"),
            pubDate=formatdate(created_at, usegmt=True),
        )
        for created_at, title, text, link in sorted(items, reverse=True)[:_MOST_ITEMS]
    ]
    channel = tag("channel", parts, title=project.name, link=url, description="Project news")
    return Markup(f'<?xml version="1.0" encoding="utf-8"?>\n<rss version="2.0">\n{channel}\n</rss>')
