"""The processes that start and run sandboxes. They have an interpreter of their own.

    runner
      file worker        root of the id map; copies, measures and deletes in the store
        launcher         PID 1 above every sandbox, so its death ends them all
          supervisor     for one sandbox at a time: a user namespace, an outer PID one, and its network
            init         the sandbox's PID 1: mounts its files, then runs commands and moves files.
                         It serves the supervisor's next sandbox too, if the last left no trace
              spare      becomes the agent's next command
            init         of a sandbox `beside` it, which stays in the outer PID namespace

This code uses only the standard library and relative imports. Every import happens at start: a later
one would load code from a sandbox's files.
"""
