apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: risksweep
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token # KubeRay makes the token, keeps it in a secret and gives it to every Ray container
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120

  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # drivers run here, and packs do not
    template:
      metadata:
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        restartPolicy: Never # autoscaler v2 takes one pod for one node
        enableServiceLinks: false
        securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
        containers:
          - name: ray-head
            image: risksweep
            # Studies are submitted from this container, which sends these along to the workers.
            env:
              - {name: AWS_ENDPOINT_URL, value: "http://s3:8333"}
              - {name: AWS_DEFAULT_REGION, value: us-east-1}
              - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: secrets, key: AWS_ACCESS_KEY_ID}}}
              - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: secrets, key: AWS_SECRET_ACCESS_KEY}}}
              - {name: MLFLOW_TRACKING_USERNAME, value: admin}
              - name: MLFLOW_TRACKING_PASSWORD
                valueFrom: {secretKeyRef: {name: secrets, key: MLFLOW_TRACKING_PASSWORD}}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}

  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          terminationGracePeriodSeconds: 60 # a node that is in use takes 30 s to stop
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: risksweep
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
