"""Other tools' interfaces on ours. Each module imports its own tool, and nothing else does."""
