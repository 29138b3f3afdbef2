# A folder of LLMDeployments. It needs no ignoreDifferences: the count of replicas is not in the objects that Git holds.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: models
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/models.git
    targetRevision: main
    path: production
    directory: {recurse: true}
  destination:
    server: https://kubernetes.default.svc
    namespace: models
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    # On a new cluster, the first sync may come before the operator's CRD.
    retry:
      limit: 10
      backoff: {duration: 10s, factor: 2, maxDuration: 3m}
