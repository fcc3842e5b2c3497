# Takes complex samples from a GNU Radio ZMQ PUSH Sink, and gives them to a ZMQ PULL Source.
# Build examples/plugins/gain, and put libgain.so beside this file. flowgraph.py is the other end.
meshes:
  main:
    shape: w=4
    plugins: [libgain.so]

pipelines:
  p:
    # GNU Radio sends a different number of samples each time; `block` evens them out.
    from: {socket: pull, connect: "ipc://to_mesh", format: raw, dtype: complex64, block: 4096}
    steps:
      - {actor: gain, op: apply, select: "?", retries: 1, args: {factor: 0.5}}
    to: {socket: push, bind: "ipc://from_mesh", format: raw}
