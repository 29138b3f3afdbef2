"""Pure: Kubernetes objects from a spec and its plan."""
