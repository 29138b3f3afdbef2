# A gated model, downloaded and compiled once, behind an API key. Accept its licence on the hub, then:
#   kubectl create secret generic hf --from-literal=token=hf_...
#   kubectl create secret generic api-key --from-literal=key=...
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: model-cache}
spec:
  accessModes: [ReadWriteMany]  # replicas run on several nodes
  resources: {requests: {storage: 100Gi}}
---
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: gated}
spec:
  model:
    name: meta-llama/Llama-3.1-8B-Instruct
    tokenSecretRef: {name: hf, key: token}
  gpu: {type: L40S}
  engine:
    cacheClaimName: model-cache
    env:
      - name: VLLM_API_KEY
        valueFrom: {secretKeyRef: {name: api-key, key: key}}
