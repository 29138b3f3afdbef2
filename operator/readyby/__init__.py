"""Readyby sizes vLLM deployments and scales them ahead of traffic."""

__version__ = "0.1.0"
