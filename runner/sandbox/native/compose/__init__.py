"""Sandboxes that a compose file describes."""
