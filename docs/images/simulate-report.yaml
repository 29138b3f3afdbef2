# The deployment in simulate-report.png.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: code-assistant}
spec:
  model: {name: meta-llama/Llama-3.1-70B-Instruct}
  gpu: {type: H100-80GB}
  capacity: {requestsPerSecond: 8}
  scaling: {maxReplicas: 24, warmUpSeconds: 300}
