"""The page of one `runner test` report."""

from runner.records.test_report import load_report
from runner.viewer.folder import Folder, NotFound
from runner.viewer.index_page import looks_like_report
from runner.viewer.render import Query, paged, render


def conversation_page(folder: Folder, query: Query) -> str:
    path = folder.locate(query.one("at"))
    if not looks_like_report(folder, path):
        raise NotFound(f"{query.one('at')} is not a report of `runner test`.")
    report = load_report(path)
    show = query.one("show")
    cases = [
        (index, case)
        for index, case in enumerate(report.results)
        if show in ("", "passed" if case.passed else "failed") and query.finds(case.title(index))
    ]
    return render("conversation.html", report=report, cases=paged(cases, query.one("page")), query=query)
