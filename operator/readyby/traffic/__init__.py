"""Reads and describes recorded traffic."""
