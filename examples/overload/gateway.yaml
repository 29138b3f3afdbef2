# Sleeps outside office hours. What does not fit, or arrives while it wakes, is answered by a hosted model.
#   kubectl create secret generic assistant-keys --from-literal=engine=... --from-literal=provider=...
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: assistant
spec:
  model:
    name: meta-llama/Llama-3.1-8B-Instruct # the provider must know it by this name too
  gpu:
    type: H100-80GB
  sizing:
    maxNumSeqs: 24 # few enough that a full batch of new prompts is read within the slo
  capacity: {requestsPerSecond: 3, inputTokens: 1150, outputTokens: 240}
  scaling:
    minReplicas: 0
    maxReplicas: 6
    timetables:
      - name: london
        timeZone: Europe/London
        windows:
          - {name: office, start: "0 8 * * mon-fri", end: "0 20 * * *", requestsPerSecond: 9}
  overload:
    maxQueuedRequests: 2
    overflow:
      url: https://api.example.com/v1
      tokenSecretRef: {name: assistant-keys, key: provider}
  engine:
    env:
      # Callers need this key, for the overflow too.
      - name: VLLM_API_KEY
        valueFrom:
          secretKeyRef: {name: assistant-keys, key: engine}
