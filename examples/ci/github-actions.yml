# Copy this to .github/workflows/ in a repository that has tasks in tasks/ and an agent in agent/agent.yaml.
# Set the variable PACKAGE_SOURCE to what pip should install runner from, and the secret ANTHROPIC_API_KEY.
name: Evaluate

on: pull_request

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  BASE: ${{ github.event.pull_request.base.sha }}
  PACKAGE_SOURCE: ${{ vars.PACKAGE_SOURCE }}

jobs:
  validate:
    name: Validate the tasks that changed
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "$PACKAGE_SOURCE"
      - run: runner review tasks
      - run: runner validate tasks --changed-since "$BASE" --strict

  compare:
    name: Compare the agent with the one before
    needs: validate
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "$PACKAGE_SOURCE"
      - name: Run both agents on today's tasks
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        # With --min-mean an error counts as 0, and does not by itself fail the step.
        run: |
          git worktree add ../before "$BASE"
          runner run tasks -a ../before/agent/agent.yaml --job-name base --min-mean 0
          runner run tasks -a agent/agent.yaml --job-name new --min-mean 0
      - name: Fail if it got worse
        run: runner compare jobs/base jobs/new --markdown --fail-if worse | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Fail if the mean is too low
        if: ${{ !cancelled() }}
        run: runner report jobs/new --junit -o jobs/junit.xml --min-mean 0.5
      - name: List the trials to look at
        if: ${{ !cancelled() }}
        run: runner scan jobs/new
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: jobs
          path: jobs
