"""Figures from stored jobs: statistics, tables and exports."""
