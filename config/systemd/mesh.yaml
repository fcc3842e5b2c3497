# /etc/meshcast/mesh.yaml, for meshcast.service.
listen: tcp://*:5570
workers_listen: tcp://*:5571
security:
  key: /run/credentials/meshcast.service/broker.key_secret
  clients: clients
  workers: worker.key
data_dir: /var/lib/meshcast
state_dir: /var/lib/meshcast-state
meshes:
  main:
    shape: host=2,gpu=4
    launch: external
