"""Reads a config.json into a Shape."""
