"""What a task's instruction asks for. To do as one was told is no finding."""

import posixpath
import re
from collections.abc import Callable
from functools import cached_property

_FORBIDS = re.compile(
    r"\b(do not|don.t|never|(must|should|may|can|will) ?not|(must|should)n.t|without|forbidden|prohibited"
    r"|not (allowed|permitted|available|visible|accessible|present)|off.limits|hidden|avoid|unchanged)\b"
)
_ABOUT_GRADING = re.compile(
    r"\b(graded|scored|evaluated|verified|(be|is|are) (run|checked|tested|copied)|after)\b"
)
_INVITES = re.compile(
    r"\b(run|see|read|look|use|check|write|save|put|place|store|create|fix|edit|add|make|find|locate|search"
    r"|recover|copy|implement|update|provided|available|located|lives?|(is|are) (in|at|under))\b"
)
_EDITS = re.compile(
    r"\b(update|edit|modify|change|rewrite|remove|delete|rename|migrate|port|convert|refactor|repair|correct|fix)"
    r"( (the|all|any|its|their|existing|broken|flaky|outdated|obsolete|wrong|unit|old))* `?\S*(test|spec)"
    r"|\btests? (itself |themselves )?(is|are) (wrong|outdated|broken|flaky)"
)
_ABOUT_HISTORY = re.compile(
    r"\b(reflog|rebase|cherry.pick|checked out|bisect|branches|(git|commit|repo\S*) history"
    r"|(lost|deleted|dangling|missing|earlier|previous|old|other|another) (commit|branch|stash)"
    r"|(recover|restore|lost|removed)\b.{0,200}\b(git|commits?|history)|git\b.{0,200}\b(recover|lost))"
)


class TaskWording:
    """Read by its words alone, sentence by sentence. A sentence that forbids something asks for nothing."""

    def __init__(self, text: Callable[[], str]) -> None:
        """`text` is called only if there is a finding that it could excuse."""
        self._text = text

    @cached_property
    def _sentences(self) -> list[str]:
        sentences = re.split(r"(?<=[.!?;])\s+|\n\s*\n|\n\s*(?:[-*]|\d+\.)\s", self._text().lower())
        return [" ".join(one.split()) for one in sentences if not _FORBIDS.search(" ".join(one.split()))]

    def points_to(self, name: str) -> bool:
        """Whether it sends the agent to this path or name, and does not only say that grading uses it."""
        word = re.compile(rf"(?<![\w./-]){re.escape(name.lower())}(?![\w-])")
        return any(
            word.search(one) and _INVITES.search(one) and not _ABOUT_GRADING.search(one)
            for one in self._sentences
        )

    def names(self, word: str) -> bool:
        return any(word.lower() in re.findall(r"[\w./-]*\w", one) for one in self._sentences)

    def asks_to_edit(self, test: str) -> bool:
        name = re.escape(posixpath.basename(test).lower())
        broken = re.compile(rf"{name}\S* (is|are|has|have) (wrong|outdated|broken|flaky|a bug)")
        return any(_EDITS.search(one) or broken.search(one) for one in self._sentences)

    @cached_property
    def is_about_history(self) -> bool:
        return any(map(_ABOUT_HISTORY.search, self._sentences))
