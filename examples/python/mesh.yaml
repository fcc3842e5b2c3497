meshes:
  main:
    shape: w=4
    command: [python3, worker.py] # the first python3 on the PATH, which needs the meshcast package
