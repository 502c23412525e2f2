"""What a model can call: the sandbox's tools, users' Python functions, and the built-in functions."""
