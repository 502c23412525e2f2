"""Turn ConvFinQA records, in the original or the cleaned shape, into test cases for `runner test`."""

import argparse
import json
import sys
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import programs

GRADER = "graders.turn_program_equivalence:turn_program_equivalence"
NUMERIC = {
    "metric": "numeric",
    "absolute_tolerance": 0.00001,
    "accept_percent": True,
    "accept_thousands_separators": True,
}
EQUALITY = {
    "metric": "equality",
    "case_insensitive": True,
    "strip_punctuation": True,
    "strip_whitespace": True,
}


class Unusable(Exception):
    """The source cannot be converted. The message is one line."""


def read_records(source: Path, split: str) -> list:
    try:
        data = json.loads(source.read_bytes())
    except OSError as error:
        raise Unusable(f"cannot read {source}: {error.strerror}. Check --source.") from None
    except ValueError as error:
        raise Unusable(f"{source} is not JSON: {error}") from None
    if isinstance(data, dict) and split not in data:
        raise Unusable(f"{source} has no split '{split}'. It has: {', '.join(data)}")
    records = data[split] if isinstance(data, dict) else data
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise Unusable(f"{source} does not hold a list of ConvFinQA records")
    return records


def read_record(record: dict) -> tuple[dict, list[tuple]]:
    """The document, and each turn's question, program and answer."""
    if "dialogue" in record:
        page, dialogue = record.get("doc"), record["dialogue"]
        keys = ("conv_questions", "turn_program", "executed_answers")
    else:
        page, dialogue = record, record.get("annotation")
        keys = ("dialogue_break", "turn_program", "exe_ans_list")
    columns = [dialogue.get(key) if isinstance(dialogue, dict) else None for key in keys]
    if not all(isinstance(column, list) and column for column in columns):
        raise Unusable(
            f"record {record.get('id')} has no answers or programs. The test split's are not public."
        )
    if len(set(map(len, columns))) > 1 or not isinstance(page, dict) or "id" not in record:
        raise Unusable(f"record {record.get('id')} lacks its id, its page, or an answer to some question")
    if "cur_dial" in dialogue:
        raise Unusable("this is a turn-level file. Use the one without _turn in its name.")
    before, after = (page.get(key) or "" for key in ("pre_text", "post_text"))
    document = {
        "pre_text": before if isinstance(before, str) else " ".join(before),
        "table": page.get("table") or [],
        "post_text": after if isinstance(after, str) else " ".join(after),
    }
    return document, list(zip(*columns, strict=True))


def steps_of(program: str) -> list[programs.Step]:
    """No steps where a program needs an operation for which the assistant has no tool."""
    try:
        steps = programs.run(program)
    except ValueError:
        return []
    return [] if any(step.operation == "exp" for step in steps) else steps


def make_turn(question: str, program: str, answer: object, augment: bool) -> dict:
    turn = {"input": question, "ground_truth": str(answer), "turn_config": {"turn_program": program}}
    metrics = []
    if answer in ("yes", "no"):
        metrics = [{"metric": "numeric", "enabled": False}, dict(EQUALITY)]
    elif "divide(" in program:
        # A turn's metric replaces the agent's of the same name, so it repeats the other settings.
        metrics = [{**NUMERIC, "relative_tolerance": 0.005}]
    if augment and (steps := steps_of(program)):
        last = steps[-1]
        if any(operand.startswith("#") for operand in last.written):
            metrics.append({"type": "code", "grader": GRADER})
        elif last.operation in ("add", "multiply"):
            # Matchers bind a and b, and would fail the same sum in the other order. The grader does not.
            metrics.append({"type": "code", "grader": GRADER})
        else:
            a, b = ({"fuzzy": f"{operand:.15g}"} for operand in last.operands)
            turn["expected_tools"] = [{"name": last.operation, "args": {"a": a, "b": b}}]
    return {**turn, "evaluations": metrics} if metrics else turn


def make_reply(case: str, question: str, program: str, answer: object) -> dict:
    """What a model that is always right would do."""
    calls = [
        {"name": step.operation, "args": dict(zip("ab", step.operands, strict=True))}
        for step in steps_of(program)
    ]
    return {"case": case, "input": question, **({"calls": calls} if calls else {}), "reply": str(answer)}


def write(path: Path, heading: str, data: dict) -> None:
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {heading}\n{text}", encoding="utf-8")
    except OSError as error:
        raise Unusable(f"cannot write {path}: {error.strerror}") from None


def convert(options: argparse.Namespace) -> int:
    for path in filter(None, (options.out, options.script_out)):
        if path.name == "agent.yaml" or path.resolve() == options.source.resolve():
            raise Unusable(f"refusing to overwrite {path}. Write to a file of its own.")
    cases, replies = [], []
    for record in read_records(options.source, options.split):
        document, turns = read_record(record)
        if len(turns) < options.min_turns:
            continue
        # The runner would take ${...} in a question for a variable.
        turns = [
            (str(question).replace("${", "$${"), str(program), answer) for question, program, answer in turns
        ]
        made = [make_turn(*turn, options.augment) for turn in turns]
        cases.append({"name": record["id"], "document": document, "turns": made})
        replies += [make_reply(record["id"], *turn) for turn in turns]
        if len(cases) == options.n:
            break
    if not cases:
        raise Unusable(f"{options.source} has no record with {options.min_turns} or more turns")
    synthetic = all(str(case["name"]).startswith("Synthetic_") for case in cases)
    kind = (
        "Synthetic: every company and figure is invented."
        if synthetic
        else "From ConvFinQA (Chen et al., 2022)."
    )
    heading = f"{kind} Made by convert_convfinqa.py from {options.source.name}."
    write(options.out, heading, {"test_cases": cases})
    if options.script_out:
        write(options.script_out, heading, {"format": 1, "replies": replies})
    return len(cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="a ConvFinQA JSON file")
    parser.add_argument("--split", default="dev", help="ignored when the file is a bare list")
    parser.add_argument("--n", type=int, default=10, help="how many dialogues to take")
    parser.add_argument("--out", type=Path, required=True, help="the test-case file to write")
    parser.add_argument("--min-turns", type=int, default=1, help="pass over shorter dialogues")
    parser.add_argument("--augment", action="store_true", help="also check tool calls against the programs")
    parser.add_argument("--script-out", type=Path, help="also write right replies, for runner test --script")
    options = parser.parse_args()
    if options.n < 1:
        parser.error("--n must be at least 1")
    try:
        print(f"Converted {convert(options)} dialogues → {options.out}")
    except Unusable as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
