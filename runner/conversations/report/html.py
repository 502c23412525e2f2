"""The report as one web page, which runs no script and loads nothing."""

from html import escape

from runner.common.text import printable
from runner.conversations.report.markdown import to_markdown
from runner.records.test_report import SuiteReport

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-top: 1px solid #8886; padding-top: 1rem; margin-top: 2rem }
pre { background: #8882; padding: .6rem; white-space: pre-wrap; overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { border: 1px solid #8886; padding: .2rem .6rem; text-align: left; overflow-wrap: anywhere }
"""


def to_html(report: SuiteReport) -> str:
    from markdown_it import MarkdownIt

    # The Markdown already escapes everyone's text. With these off, a slip there could still add no markup.
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["image", "link", "autolink"])
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Test report: {escape(printable(report.agent_name))}</title>\n<style>{_STYLE}</style>\n"
        f"</head>\n<body>\n{parser.render(to_markdown(report))}</body>\n</html>\n"
    )
