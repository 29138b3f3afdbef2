"""`make bench-operator`: the operator with a large fleet, on the real control plane and Prometheus."""
