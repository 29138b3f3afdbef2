# A fine-tune on a volume, in a cluster that cannot reach the hub. Copy the model to acme-8b/ on the claim first.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models}
spec:
  accessModes: [ReadWriteMany]  # replicas run on several nodes
  resources: {requests: {storage: 100Gi}}
---
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: fine-tune}
spec:
  model:
    name: /models/acme-8b
    claimName: models  # mounted read-only at /models
    sizeAs: meta-llama/Llama-3.1-8B-Instruct  # the operator cannot read the volume; or give a configMapRef
    servedNames: [acme]
  gpu: {type: L40S}
  engine:
    env:
      - {name: HF_HUB_OFFLINE, value: "1"}
