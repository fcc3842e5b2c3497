# Corrects trains of 16 detector modules, one worker each, and passes them on as float8.
# Build examples/plugins/dark_frame, and put libdark_frame.so beside this file. Then send the
# constants, and again whenever they change; `keep` restores them on a worker that restarts:
#
#   meshcast call tensor.put x=@dark.npy out=dark --split x=0 --keep dark
#   meshcast call tensor.put x=@gain.npy out=gain --split x=0 --keep gain
meshes:
  main:
    shape: module=16
    plugins: [libdark_frame.so]

programs:
  correct:
    - {actor: dark_frame, op: correct, args: {dark: dark, gain: gain}}
    - {op: to_float8_dynamic, args: {block: [1, 0]}}

pipelines:
  p:
    # Each message is a topic, JSON {dtype, shape, train_id}, and uint16[16, 512, 128].
    from: {socket: sub, connect: "ipc://detector", format: pyzmq, subscribe: trains, sequence: train_id}
    steps:
      - {actor: worker, op: run, args: {program: correct}, split: {x: 0}, join: 0}
    to:
      - {socket: push, bind: "ipc://writer"}
      - {socket: pub, bind: "ipc://viewer", when_full: drop}
    errors: {socket: push, bind: "ipc://errors"}
