"""The Markdown, HTML and JUnit forms of a test report, its totals, and saving it."""
