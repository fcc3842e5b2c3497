# Four CPU workers, addressed as two hosts of two GPUs. Runs on any machine.
meshes:
  main:
    shape: host=2,gpu=2
    devices: cpu
