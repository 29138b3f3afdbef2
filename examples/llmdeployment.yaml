# Llama 3.1 70B on H100s, ready for a London office by 08:00.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata:
  name: assistant
spec:
  model:
    name: meta-llama/Llama-3.1-70B-Instruct
    # The weights are gated. On real GPUs, create this Secret and uncomment the line:
    #   kubectl create secret generic hf --from-literal=token=...
    # tokenSecretRef: {name: hf, key: token}
  gpu:
    type: H100-80GB
  workload:
    concurrentRequests: 32
    tokensPerRequest: 4096
  capacity:
    requestsPerSecond: 5
  scaling:
    minReplicas: 2
    maxReplicas: 8
    spareReplicas: 1
    timetables:
      - name: london
        timeZone: Europe/London
        windows:
          - name: office
            start: "0 8 * * mon-fri"
            end: "0 20 * * *"
            requestsPerSecond: 18
