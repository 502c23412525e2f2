"""A task's environment, brought up in sandboxes: its images, seed data, network and limits."""
