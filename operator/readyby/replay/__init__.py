"""Replays traffic through the scaler and its rivals."""
