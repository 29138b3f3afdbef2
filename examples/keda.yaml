# Readyby recommends a count for an existing Deployment, and KEDA writes it.
# The Deployment consents with the annotation readyby.dev/scaled-by: chat.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: chat
  namespace: default
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: existing-vllm}
  scaling:
    mode: Advisory
    minReplicas: 1
    maxReplicas: 8
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  namespace: default
spec:
  scaleTargetRef: {name: existing-vllm}
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # The recommendation is smoothed already.
      behavior:
        scaleDown: {stabilizationWindowSeconds: 0}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: max(readyby_desired_replicas{namespace="default", llmdeployment="chat"})
        threshold: "1"
        # With no recommendation, as during a failover, keep the count instead of reading zero.
        ignoreNullValues: "false"
