name: financial-assistant
description: Answers follow-up questions about one page of a company's annual report.

model:
  provider: anthropic
  name: claude-sonnet-5-5
  auth_provider: api_key

instructions:
  file: instructions/system-prompt.md

tools:
  - {name: lookup, type: function, file: tools/financial_tools.py, function: lookup}
  - {name: add, type: function, file: tools/financial_tools.py, function: add}
  - {name: subtract, type: function, file: tools/financial_tools.py, function: subtract}
  - {name: multiply, type: function, file: tools/financial_tools.py, function: multiply}
  - {name: divide, type: function, file: tools/financial_tools.py, function: divide}
  - {name: greater, type: function, file: tools/financial_tools.py, function: greater}

evaluations:
  metrics:
    - type: standard
      metric: numeric
      absolute_tolerance: 0.00001
      accept_percent: true
      accept_thousands_separators: true

execution:
  parallel_test_cases: 4

test_cases_file: data/cases.yaml
