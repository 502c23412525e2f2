"""Talking to a model: providers, failures, prices, and the gateway that adds the key."""
