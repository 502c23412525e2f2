"""Changes by an agent that could bend the tests: finding them, and undoing them."""
