# A broker, and an indexed Job with one pod for each GPU. Put your own image, with meshcast in it,
# in both places. docs/hosts.md has the commands that make the keys.
apiVersion: v1
kind: ConfigMap
metadata:
  name: meshcast
data:
  mesh.yaml: |
    listen: tcp://*:5570
    workers_listen: tcp://*:5571
    security:
      key: ../secret/broker.key_secret
      clients: ../public/client.key
      workers: ../public/worker.key
    meshes:
      main:
        shape: gpu=4
        launch: external
---
apiVersion: v1
kind: Service
metadata:
  name: meshcast
spec:
  selector: {app: meshcast-broker}
  ports:
    - {name: clients, port: 5570}
    - {name: workers, port: 5571}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshcast-broker
spec:
  # Two brokers would divide the workers between them.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: meshcast-broker}
  template:
    metadata:
      labels: {app: meshcast-broker}
    spec:
      terminationGracePeriodSeconds: 70 # a drain, at the default timeout_ms
      securityContext: {runAsUser: 10000, runAsGroup: 10000, fsGroup: 10000}
      containers:
        # No readiness probe: the workers reach the broker through the Service before it is ready.
        - name: broker
          image: registry.example/meshcast
          command: [meshcast, up, /etc/meshcast/config/mesh.yaml]
          volumeMounts:
            - {name: config, mountPath: /etc/meshcast/config}
            - {name: public, mountPath: /etc/meshcast/public}
            - {name: secret, mountPath: /etc/meshcast/secret}
      volumes:
        - {name: config, configMap: {name: meshcast}}
        - {name: public, configMap: {name: meshcast-keys}}
        - {name: secret, secret: {secretName: meshcast-broker, defaultMode: 288}} # 0440
---
apiVersion: batch/v1
kind: Job
metadata:
  name: meshcast-workers
spec:
  # Each pod's index is its rank. Both counts are the size of the mesh.
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 1000
  template:
    spec:
      restartPolicy: OnFailure
      securityContext: {runAsUser: 10000, runAsGroup: 10000, fsGroup: 10000}
      containers:
        - name: worker
          image: registry.example/meshcast
          command: [meshcast, worker, --connect, "tcp://meshcast:5571"]
          env:
            - {name: MESHCAST_KEY, value: /etc/meshcast/secret/worker.key_secret}
            - {name: MESHCAST_BROKER_KEY, value: /etc/meshcast/public/broker.key}
          resources:
            limits: {nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: public, mountPath: /etc/meshcast/public}
            - {name: secret, mountPath: /etc/meshcast/secret}
            - {name: shm, mountPath: /dev/shm} # NCCL needs more than a container's 64 MB
      volumes:
        - {name: public, configMap: {name: meshcast-keys}}
        - {name: secret, secret: {secretName: meshcast-worker, defaultMode: 288}} # 0440
        - {name: shm, emptyDir: {medium: Memory}}
