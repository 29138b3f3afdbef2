"""One process that stands in for every node's kubelet and kube-proxy."""
