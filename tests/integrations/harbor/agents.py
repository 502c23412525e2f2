"""Agents written for Harbor, with no knowledge of us."""

import asyncio
import os
from contextlib import suppress

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent


class Scripted(BaseAgent):
    """Runs the commands in its options, and reports 100 tokens and 0.25 dollars before each of `work`."""

    def __init__(self, *arguments, prepare="true", work=(), then="", **options):
        super().__init__(*arguments, **options)
        self.prepare, self.work, self.then = prepare, work, then

    @staticmethod
    def name():
        return "scripted"

    def version(self):
        return "7.1"

    async def setup(self, environment):
        done = await environment.exec(self.prepare, user="root")
        if done.return_code:
            raise RuntimeError(f"could not prepare: {done.stdout}")

    async def run(self, instruction, environment, context):
        for number, command in enumerate(self.work, 1):
            context.n_input_tokens, context.cost_usd = 100 * number, 0.25 * number
            await environment.exec(command)
        if self.then:
            await getattr(self, self.then)(environment)

    async def crash(self, environment):
        raise ValueError("a bug")

    async def ignore_the_deadline(self, environment):
        with suppress(BaseException):
            await asyncio.sleep(600)
        await environment.exec("echo 42 > answer.txt")

    async def pass_the_key(self, environment):
        with suppress(Exception):
            await environment.exec(
                "printenv K | tee /logs/artifacts/k", env={"K": os.environ["OPENAI_API_KEY"]}
            )

    async def copy_files(self, environment):
        folder = self.logs_dir / "copies"
        (folder / "up/deep").mkdir(parents=True)
        (folder / "up/deep/answer.txt").write_text("42\n")
        (folder / "link").write_text("to be replaced")
        await environment.upload_dir(folder / "up", "/srv/new")
        await environment.exec("ln -s deep/answer.txt /srv/new/link")
        await environment.download_file("/srv/new/link", folder / "link")
        await environment.download_dir("/srv/new", folder / "down")
        with suppress(Exception):
            await environment.download_file("/etc/passwd/inside", folder / "nothing")
        assert (folder / "link").read_text() == "42\n"
        await environment.upload_file(folder / "down/deep/answer.txt", "/app")


class Program(BaseInstalledAgent):
    """A program that takes no base URL. The instruction is its script, and it logs its tokens."""

    @staticmethod
    def name():
        return "program"

    async def install(self, environment):
        await self.exec_as_root(environment, "ln -s /bin/bash /usr/local/bin/program")

    async def run(self, instruction, environment, context):
        env = {"KEY": os.environ["OPENAI_API_KEY"], "SCRIPT": instruction}
        await self.exec_as_agent(environment, 'program -c "$SCRIPT"', env=env)

    def populate_context_post_run(self, context):
        if (tokens := self.logs_dir / "tokens").exists():
            context.n_output_tokens = int(tokens.read_text())
