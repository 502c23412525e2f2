"""A model in the tool loop of `runner test`. The loop runs on the host, so the container stays offline."""

import hashlib
import inspect
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner import __version__
from runner.agents import compaction, loop
from runner.agents.agent_file.load import LoadedAgent, load_agent
from runner.agents.mcp.servers import McpServers
from runner.agents.protocol import Agent, Assignment, Outcome
from runner.agents.shell import Shell
from runner.agents.spec import AgentSpec
from runner.agents.tools.sandbox import MOST_OUTPUT, mcp_tools, sandbox_tools
from runner.agents.trajectory import TrajectoryWriter
from runner.common.deadline import Deadline
from runner.common.errors import AgentError, InputError
from runner.common.text import count, without_thinking
from runner.models import messages, prices, providers
from runner.models.failures import ProviderDown, ProviderError, as_trial_error, no_reply_in_time
from runner.models.providers.vendors import VENDORS
from runner.sandbox.protocol import Backend, Image, Progress

INSTRUCTIONS = (
    "You are doing a task in a Linux container, through the tools that you have been given. Nobody will "
    "answer a question, so work on your own. Check your work. When it is done, reply without calling a tool."
)
# How many times in a row a model is asked to go on after a reply that is empty or cut off.
GO_ON_LIMIT = 3
# Keys under `claude` in an agent.yaml that also apply in a trial.
_CLAUDE_KEYS = {"agents", "disallowed_tools", "effort", "extended_thinking"}

_lock = threading.Lock()


class ModelAgent(Agent):
    """A model with the sandbox's tools, and those of an `agent.yaml` if one is named."""

    version = __version__

    def __init__(self, spec: AgentSpec) -> None:
        self._spec, self._meter = spec, prices.CostMeter(spec.max_trial_cost)
        tools = self._sandbox_tools = sandbox_tools(lambda: self._shell)
        self._file = None if spec.name == "model" else _load(spec, tools)
        if self._file:
            connection, self._agent = self._file.connection(spec.base_url), self._file.agent(tools)
        else:
            connection, name = providers.connect(spec.model, spec.base_url)
            self._agent = loop.LoopAgent(name, INSTRUCTIONS, tools)
        options = {**connection.options, **spec.options}
        self._connection = replace(connection, options=options, prompt_caching=True)
        self._earlier: tuple[loop.Conversation, TrajectoryWriter] | None = None
        self._replied_in_trial = self._replied_in_conversation = False

    def notices(self) -> Sequence[str]:
        notices = list(VENDORS[self._connection.provider].notices)
        if not self._file:
            return notices
        path = self._file.path
        notices += self._file.warnings
        # The loader sets the key of consent in every file, and it only goes with `permission_mode`.
        given = self._file.claude.model_fields_set - {"i_understand_this_is_unsafe"}
        if unused := ", ".join(sorted(given - _CLAUDE_KEYS)):
            notices.append(
                f"{path}: only `runner test` uses these keys of claude: {unused}. "
                "A trial's limits are --max-turns and --max-trial-cost."
            )
        if names := ", ".join(tool.name for tool in self._file.tools):
            notices.append(f"The function tools of {path} ({names}) run on this machine, not in the sandbox.")
        return notices

    def fingerprint(self) -> str:
        parts = [_describe(self._agent), repr(self._connection.options)]
        for tool in self._file.tools if self._file else ():
            with suppress(TypeError, OSError):
                parts.append(Path(inspect.getfile(inspect.unwrap(tool.function))).read_bytes().hex())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def has_price(self) -> bool:
        agents = (self._agent, *self._agent.subagents.values())
        return all(prices.has_price(self._full_name(agent), self._spec.price) for agent in agents)

    def secrets(self) -> Sequence[str]:
        return [*self._connection.secrets, *(self._file.secrets if self._file else ())]

    def install(self, backend: Backend, image: Image, progress: Progress) -> Image:
        """Leaves the image as it is, and loads the model's client before any step's clock starts."""
        self._provider = providers.open_provider(self._connection, self._agent.model)
        return image

    def run(self, assignment: Assignment) -> Outcome:
        self._assignment, self._shell = assignment, Shell(assignment, MOST_OUTPUT)
        self._crashes: dict[str, str] = {}
        # How often the loop has sent each text in this step.
        self._sent: Counter[str] = Counter()
        self._subagents: dict[str, TrajectoryWriter] = {}
        with McpServers(assignment, self._shell) as servers:
            agent = self._for_step(assignment, mcp_tools(servers))
            conversation, self._trajectory = self._earlier = self._open(agent, assignment)
            outcome = self._trajectory.finish_with(lambda: self._send(conversation), assignment.cancel)
        return replace(outcome, notes=[*self._shell.notes, *servers.notes, *outcome.notes])

    def _for_step(self, assignment: Assignment, more_tools: Sequence[loop.Tool]) -> loop.LoopAgent:
        """The agent with the task's own tools and skills, and with what a long task needs of the loop."""

        def for_long_tasks(agent: loop.LoopAgent) -> loop.LoopAgent:
            compact, provider = self._spec.compact, self._connection.provider
            return replace(
                agent,
                subagents={name: for_long_tasks(child) for name, child in agent.subagents.items()},
                go_on_limit=GO_ON_LIMIT,
                compact=compact,
                context_tokens=prices.context_tokens(provider, agent.model) if compact else None,
            )

        tools = [*self._sandbox_tools, *more_tools]
        agent = self._file.agent(tools) if self._file else replace(self._agent, tools=tools)
        if skills := assignment.task.environment.skills_dir:
            agent = replace(
                agent, instructions=f"{agent.instructions}\n\nSkills that may help are in {skills}."
            )
        return for_long_tasks(agent)

    def _open(
        self, agent: loop.LoopAgent, assignment: Assignment
    ) -> tuple[loop.Conversation, TrajectoryWriter]:
        if self._earlier and self._spec.resume_trajectory:
            conversation, trajectory = self._earlier
            conversation.agent = agent
            return conversation, trajectory.continued(assignment.logs)
        self._replied_in_conversation = False
        trajectory = TrajectoryWriter(
            assignment.logs,
            name=self._file.name if self._file else "runner",
            version=self.version,
            model=self._full_name(agent),
            tools=[{"type": "function", "function": _definition(tool)} for tool in agent.tools],
            secrets=assignment.secrets,
        )
        trajectory.system(agent.instructions)
        return loop.Conversation(self._provider, agent, self._observe), trajectory

    def _send(self, conversation: loop.Conversation) -> Outcome:
        assignment = self._assignment
        if self._meter.over_limit:
            return Outcome("budget")
        deadline = Deadline(assignment.deadline, assignment.cancel)
        try:
            ended = conversation.send(
                assignment.step.prompt, max_requests=self._spec.max_turns, deadline=deadline
            )
        except ProviderError as error:
            raise as_trial_error(error) from None
        finally:
            self._trajectory.final_reply = ""
        if ended.stop == "timeout" and ended.cause:
            raise ProviderDown(ended.cause)
        if ended.stop == "timeout" and not self._replied_in_trial:
            raise no_reply_in_time("the agent")
        if ended.stop == "context" and not self._replied_in_conversation:
            raise AgentError(
                f"The model's context cannot hold even the first request. {ended.cause} "
                "Give the server a larger context, or lower --ak max_tokens."
            )
        self._trajectory.final_reply = ended.text or ""
        return Outcome(ended.stop, notes=list(self._notes(ended)))

    def _notes(self, ended: loop.TurnEnd) -> Iterator[str]:
        yield from self._crashes.values()
        if times := self._sent[compaction.REQUEST]:
            yield f"The conversation was compacted {count(times, 'time')}."
        if times := self._sent[loop.AFTER_CUT] + self._sent[loop.AFTER_CUT_CALL]:
            yield f"The model was asked {count(times, 'time')} to go on after a reply cut at the token limit."
        if times := self._sent[loop.AFTER_EMPTY]:
            yield f"The model was asked {count(times, 'time')} to go on after an empty reply."
        if ended.stop == "finished" and not without_thinking(ended.text or "").strip():
            yield "The model's last reply was empty: it had no text and no call."
        if ended.cause:
            yield f"The provider rejected the last request. {ended.cause}"
        if ended.stop == "context" and not self._spec.compact:
            yield "With --compact, the older turns would have been summarised."

    def _observe(self, event: loop.Event) -> None:
        message, agent, trajectory = event.message, self._agent, self._trajectory
        if event.subagent and event.parent_call:
            agent = self._agent.subagents[event.subagent]
            if event.parent_call.id not in self._subagents:
                child = trajectory.subagent(event.subagent, model=self._full_name(agent))
                child.system(agent.instructions)
                self._subagents[event.parent_call.id] = child
            trajectory = self._subagents[event.parent_call.id]
        if isinstance(message, messages.UserMessage):
            self._sent[message.text] += 1
            trajectory.user(message.text)
        elif isinstance(message, compaction.Compaction):
            trajectory.compacted(message.text)
            if self._meter.over_limit:
                raise loop.OverBudget
        elif isinstance(message, messages.ToolResult):
            if message.crashed:
                name = message.call.name
                self._crashes.setdefault(name, f"The function tool {name} raised {message.error}"[:500])
            started = None if event.subagent else self._subagents.pop(message.call.id, None)
            trajectory.result(
                message.call.id, message.text, failed=message.error is not None, subagent=started
            )
        else:
            self._record_reply(message, agent, trajectory, in_subagent=bool(event.subagent))

    def _record_reply(
        self, reply: messages.Reply, agent: loop.LoopAgent, trajectory: TrajectoryWriter, *, in_subagent: bool
    ) -> None:
        self._replied_in_trial = self._replied_in_conversation = True
        usage = prices.priced(reply.usage, self._full_name(agent), self._spec.price)
        trajectory.reply(
            reply.text,
            calls=reply.calls,
            reasoning=reply.reasoning,
            usage=usage,
            model=reply.model or None,
            prompt_token_ids=reply.prompt_token_ids,
            completion_token_ids=reply.token_ids,
            logprobs=reply.logprobs,
        )
        self._meter.charge(usage, self._assignment.spend)
        goes_on = reply.calls or in_subagent or loop.reminder_after(reply)
        if goes_on and self._meter.over_limit:
            raise loop.OverBudget

    def _full_name(self, agent: loop.LoopAgent) -> str:
        return f"{self._connection.provider}/{agent.model}"


def _load(spec: AgentSpec, tools: Sequence[loop.Tool]) -> LoadedAgent:
    # Loading imports the tools' files, which changes sys.path.
    with _lock:
        config = load_agent(Path(spec.name))
    if clashes := {tool.name for tool in config.tools} & {tool.name for tool in tools}:
        raise InputError(
            f"{config.path}: a sandbox tool is already named {', '.join(clashes)}. Rename yours."
        )
    if spec.model is None:
        return config
    provider, _, name = spec.model.partition("/")
    if provider != config.model.provider or not name:
        raise InputError(
            f"{config.path} uses {config.model.provider}, so -m must be {config.model.provider}/NAME."
        )
    return replace(config, model=config.model.model_copy(update={"name": name}))


def _definition(tool: loop.Tool) -> dict[str, object]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _describe(agent: loop.LoopAgent) -> str:
    subagents = {name: _describe(child) for name, child in agent.subagents.items()}
    return repr(
        (agent.model, agent.instructions, agent.description, list(map(_definition, agent.tools)), subagents)
    )
