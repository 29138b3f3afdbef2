# Replicas admitted against a Kueue quota. The LocalQueue and the WorkloadPriorityClass must exist.
# While a replica waits for quota, the condition ScalingLimited says so.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: queued}
spec:
  model: {name: meta-llama/Llama-3.1-8B-Instruct}
  gpu: {type: H100-80GB}
  scaling: {maxReplicas: 4}
  podTemplate:
    metadata:
      labels:
        kueue.x-k8s.io/queue-name: inference
        kueue.x-k8s.io/priority-class: serving
