# Eight workers, which take this host's GPUs in turn, or the CPU if it has none.
# Set the shape to the number of GPUs: ranks that share one cannot use NCCL.
meshes:
  main:
    shape: gpu=8
    devices: auto
