"""Which process made each object in the engine, and removing it again."""
