"""Errors, limits, cancelling, deadlines, locks, masking, and safe readers and writers."""
