# SmolLM2-135M-Instruct on three tensor-parallel workers. client.py says how to run it.
read_dirs: [model]

meshes:
  main:
    shape: tp=3 # the model has three key-value heads
    command: [python3, worker.py] # needs the packages meshcast and tokenizers
    env: {OPENBLAS_NUM_THREADS: 1} # or else each worker's NumPy would take every core
    init: [{op: llm.load}]
