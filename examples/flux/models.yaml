# A folder of LLMDeployments in the repository that Flux was bootstrapped from.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: models
  namespace: flux-system
spec:
  interval: 10m
  # On a new cluster, the first try may come before the operator's CRD.
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./models
  prune: true
  # Flux reads the conditions as they are. Allow for the warm-up of the slowest model.
  wait: true
  timeout: 30m
