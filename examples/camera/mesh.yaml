# Sits between imagezmq's cameras and their hub, and turns each BGR image grey. Cameras connect to
# port 5555 as before, and the hub moves to ImageHub("tcp://127.0.0.1:5556").
meshes:
  main: {shape: w=2}

pipelines:
  grey:
    from: {socket: rep, bind: "${CAMERAS:-tcp://127.0.0.1:5555}", format: pyzmq}
    steps:
      - {op: eval, select: "?", retries: 1, args: {expr: "uint8(sum(x, axis=2) // 3)"}}
    to: {socket: req, connect: "${HUB:-tcp://127.0.0.1:5556}", format: pyzmq}
