"""Two steps of TRL's real GRPOTrainer on the CPU, and its rollouts through real chat templates.

`make test-trl` runs this. The model is made here, and taught to choose at random between a right command
and a wrong one, so that the rewards of a group differ and the gradient is not zero.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import trl
from datasets import load_dataset
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

import runner
from runner.integrations.trl import TrlTasks

TASK = Path(__file__).parents[2] / "examples/largest-number"
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
COMMANDS = ["sort -n numbers.txt | tail -n 1 > answer.txt", "echo none > answer.txt"]
END, STEPS, GROUP = "<|im_end|>", 2, 8


def conversation(instruction, command):
    call = {"type": "function", "function": {"name": "bash", "arguments": {"command": command}}}
    return [
        {"role": "user", "content": instruction},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "bash", "content": "[no output]"},
        {"role": "assistant", "content": "Done."},
    ]


def make_tokenizer(texts):
    pieces = ByteLevelBPETokenizer()
    special = [END, "<|im_start|>", "<|pad|>"]
    pieces.train_from_iterator(texts, 700, min_frequency=1, show_progress=False, special_tokens=special)
    template = (TEMPLATES / "qwen2_5.jinja").read_text()
    return PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, eos_token=END, pad_token="<|pad|>", chat_template=template
    )


def make_policy(tasks):
    environment = tasks.environment_factory()
    instruction = environment.reset(**tasks.rows[0])
    tools = [getattr(environment, name) for name in ("bash", "read_file", "submit", "write_file")]
    chats = [conversation(instruction, command) for command in COMMANDS]
    texts = make_tokenizer([]).apply_chat_template(chats, tools=tools, tokenize=False)
    tokenizer = make_tokenizer(texts)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": None,
    }
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **ends))
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    labels[:, : len(tokenizer.apply_chat_template(chats[0][:1], tools=tools, return_dict=False))] = -100
    optimiser = torch.optim.AdamW(model.parameters(), 5e-3)
    for _ in range(150):
        model(batch.input_ids, batch.attention_mask, labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def train(folder):
    with TrlTasks(TASK, seeds=range(STEPS), session=runner.Session(keep_in=folder / "job")) as tasks:
        model, tokenizer = make_policy(tasks)
        before = torch.nn.utils.parameters_to_vector(model.parameters()).clone()
        settings = GRPOConfig(
            output_dir=str(folder / "out"),
            max_steps=STEPS,
            num_generations=GROUP,
            per_device_train_batch_size=GROUP,
            max_completion_length=128,
            learning_rate=1e-4,
            logging_steps=1,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
        )
        trainer = GRPOTrainer(
            model,
            args=settings,
            processing_class=tokenizer,
            train_dataset=tasks.dataset(),
            environment_factory=tasks.environment_factory,
        )
        trainer.train()
    logs, scores = (
        trainer.state.log_history[:STEPS],
        [one.score for one in runner.load_job(folder / "job").trials],
    )
    assert len(scores) == STEPS * GROUP and set(scores) == {0, 1}, scores
    assert math.isclose(sum(log["reward"] for log in logs) * GROUP, sum(scores)), logs
    assert all(log["grad_norm"] > 0 for log in logs), logs
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(model.parameters()))
    print(
        "Mean rewards:",
        [log["reward"] for log in logs],
        "Gradient norms:",
        [log["grad_norm"] for log in logs],
    )
    return tokenizer, int(sum(scores))


def check_export(folder, tokenizer, solved):
    file = folder / "train.jsonl"
    command = [sys.executable, "-m", "runner", "trajectories", folder / "job", "--min-score", "1", "-o", file]
    subprocess.run(command, check=True)
    rows = load_dataset("json", data_files=str(file), split="train", cache_dir=str(folder / "cache"))
    assert len(rows) == solved
    for name in ("qwen2_5", "qwen3", "qwen3_coder", "llama3_1", "glm4moe", "gptoss"):
        template = (TEMPLATES / f"{name}.jinja").read_text()
        for row in rows:
            text = tokenizer.apply_chat_template(
                row["messages"], tools=row["tools"], chat_template=template, tokenize=False
            )
            assert COMMANDS[0] in text or json.dumps(COMMANDS[0]) in text, (name, text)
        print(f"{name}: rendered {len(rows)} conversations")


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        check_export(Path(scratch), *train(Path(scratch)))
