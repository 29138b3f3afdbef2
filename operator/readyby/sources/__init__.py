"""I/O other than Kubernetes: Prometheus and the model hub."""
