"""Talking to a model: providers, their failures, and prices."""
