"""The operator: kopf wiring, reconciling and status."""
