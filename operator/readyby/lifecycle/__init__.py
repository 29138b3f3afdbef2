"""Pure: whether to keep or replace a plan, and what state the replicas are in."""
