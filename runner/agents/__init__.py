"""What acts in a sandbox: scripts, models and installed programs."""

# The `Program` of each vendor's agent, by its name for `-a`.
PROGRAMS = {
    "claude-code": "runner.agents.installed.claude_code:CLAUDE_CODE",
    "codex": "runner.agents.installed.codex:CODEX",
}
