# DeepSeek R1 on two nodes of 8 H100s, as TP 8 x PP 2, over InfiniBand. It needs LeaderWorkerSet.
apiVersion: readyby.dev/v1alpha1
kind: LLMDeployment
metadata: {name: reasoner}
spec:
  model: {name: deepseek-ai/DeepSeek-R1}
  gpu: {type: H100-80GB, perNode: 8}
  engine:
    extraArgs: [--reasoning-parser, deepseek_r1]
    env:
      - {name: NCCL_IB_HCA, value: mlx5}
  podTemplate:
    spec:
      # RDMA locks memory, and an added capability takes effect only for root. This needs the privileged profile.
      securityContext: {runAsNonRoot: false, runAsUser: 0}
      containers:
        - name: vllm
          resources:
            limits: {rdma/ib: 1}  # the name is your device plugin's
          securityContext:
            capabilities: {add: [IPC_LOCK]}
