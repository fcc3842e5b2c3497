# Takes a camera's channel from a bsread stream. For each pulse with beam, it sends the image's
# horizontal profile, with the pulse's id and its scalar channels in the JSON header.
meshes:
  main: {shape: w=2}

pipelines:
  profile:
    from: {socket: pull, connect: "${SOURCE:-tcp://127.0.0.1:9999}", format: bsread, pick: "CAMERA:FPICTURE", sequence: pulse_id}
    steps:
      - {filter: "CHARGE > 0"}
      - {op: eval, select: "?", retries: 1, args: {expr: "sum(x, axis=0)"}}
    to: {socket: push, bind: "${PROFILES:-tcp://127.0.0.1:5581}", format: pyzmq}
