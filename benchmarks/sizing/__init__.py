"""Scores sizing against real start-ups of vLLM, beside two rival estimators."""
