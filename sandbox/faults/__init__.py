"""An API server, Prometheus, hub and clock that can be made to misbehave; for the fault tests and the soak."""
