"""Checks the models under the replay against the real things."""
