"""`runner test`: cases, matchers, metrics and their report."""
