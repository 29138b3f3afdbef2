# The operator, from your copy of this repository. Set repoURL, targetRevision, the image and the Prometheus.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: readyby
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/readyby.git
    targetRevision: main
    path: charts/readyby
    helm:
      valuesObject:
        image: {repository: registry.example.com/readyby}
        prometheus: {url: "http://prometheus-operated.monitoring:9090"}
        monitoring:
          labels: {release: kube-prometheus-stack}
          podMonitor: {enabled: true}
          alerts: {enabled: true}
          dashboard: {enabled: true}
  destination:
    server: https://kubernetes.default.svc
    namespace: readyby-system
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: restricted
