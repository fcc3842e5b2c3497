# Takes AGIPD trains from a Karabo bridge, corrects each of the 16 modules on a worker of its own,
# and serves the trains that have hits to karabo_bridge.Client("tcp://127.0.0.1:4546").
#
# A train is uint16[16, 128, 512, pulses]. Put dark.npy and gain.npy, float32[16, 128, 512, 1],
# beside this file.
read_dirs: [.]

programs:
  count_photons:
    - {op: eval, args: {expr: "sum((x - dark) * gain > 100)"}}
    - {op: all_reduce}

meshes:
  main:
    shape: module=16
    init: # each worker reads only its own module's constants
      - {op: load, args: {path: dark.npy, split: {axis: 0, over: module}, out: dark}}
      - {op: load, args: {path: gain.npy, split: {axis: 0, over: module}, out: gain}}

pipelines:
  trains:
    from: {socket: req, connect: "${BRIDGE:-tcp://127.0.0.1:4545}", format: karabo, pick: image.data, sequence: train_id}
    steps:
      - {actor: worker, op: run, args: {program: count_photons}, split: {x: 0}, mode: first, into: photons}
      - {filter: "photons >= 1000"}
      - {op: eval, args: {expr: "(x - dark) * gain"}, split: {x: 0}, join: 0}
    to: {socket: rep, bind: "${CORRECTED:-tcp://127.0.0.1:4546}", format: karabo}
    buffer_bytes: 1GiB # a raw train of 64 pulses is 128 MiB
