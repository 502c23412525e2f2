"""Run by Harbor's Python, in the race: the least tool loop, so that the time is Harbor's and no agent's."""

import asyncio
import json
import os
import urllib.request

from harbor.agents.base import BaseAgent


def ask(messages):
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": "scripted", "messages": messages}).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


class Loop(BaseAgent):
    @staticmethod
    def name():
        return "scripted-loop"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        messages = [{"role": "user", "content": instruction}]
        while (reply := await asyncio.to_thread(ask, messages)).get("tool_calls"):
            messages.append(reply)
            for call in reply["tool_calls"]:
                ran = await environment.exec(json.loads(call["function"]["arguments"])["command"])
                output = f"{ran.stdout or ''}{ran.stderr or ''}exit {ran.return_code}"
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
