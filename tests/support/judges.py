"""Scripted judges for `ModelServer`. They show what is sent and how replies count, not how a model judges."""

import json
import re

MODEL = "openai/judge"
_PARTS = re.compile(r"^BEGIN ANSWER (\w+)\n(.*)\nEND ANSWER \1\n\nQuestion: (.*?)\n\n", re.M | re.S)
# For the judge template: a word of each question, and the word that an answer needs for a yes.
TEMPLATE = {"payments": "payments failed", "cause": "expired", "renewed": "renewed"}


def answer_in(asked):
    return _PARTS.search(asked.inputs[0])[2]


def question_in(asked):
    return _PARTS.search(asked.inputs[0])[3]


def verdict(value, reason="So it says."):
    return json.dumps({"reason": reason, "verdict": value})


def by_words(asked):
    """Says yes if the answer has the question's last word, or the word that `TEMPLATE` gives for it."""
    question = question_in(asked)
    word = next((TEMPLATE[key] for key in TEMPLATE if key in question), question.rstrip("?").split()[-1])
    return (
        verdict("yes", f"It says {word}.") if word in answer_in(asked) else verdict("no", f"It lacks {word}.")
    )
