meshes:
  main:
    shape: replica=1
    command: [python3, worker.py] # needs the packages meshcast and sentence-transformers
