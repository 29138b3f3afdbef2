# A Gateway API InferencePool over Readyby's pods. Deploy its endpoint picker, and an HTTPRoute to the pool, yourself.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: pooled}
spec:
  model: {name: meta-llama/Llama-3.1-8B-Instruct}
  gpu: {type: H100-80GB}
  scaling: {minReplicas: 2, maxReplicas: 8}
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: pooled}
spec:
  selector:
    matchLabels:
      readyby.dev/llmdeployment: pooled
      readyby.dev/role: server  # not the workers of a replica that spans nodes
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: pooled-picker
    port: {number: 9002}
