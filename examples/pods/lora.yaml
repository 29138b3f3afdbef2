# A LoRA adapter from a volume, and tool calling. Clients ask for the model "sql" to get the adapter.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: adapters}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: adapted}
spec:
  model: {name: meta-llama/Llama-3.1-8B-Instruct}
  gpu: {type: L40S}
  engine:
    extraArgs:
      - --enable-lora
      - --lora-modules
      - sql=/adapters/sql
      - --enable-auto-tool-choice
      - --tool-call-parser=llama3_json
  podTemplate:
    spec:
      volumes:
        - name: adapters
          persistentVolumeClaim: {claimName: adapters, readOnly: true}
      containers:
        - name: vllm
          volumeMounts:
            - {name: adapters, mountPath: /adapters, readOnly: true}
