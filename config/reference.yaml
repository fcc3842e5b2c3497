# Every key of a config. Only `meshes` and a `shape` are required; docs/config.md has the rules.
# Paths are relative to this file, and a leading ~ is the home folder.

# Where clients connect: one endpoint, or a list. Port * takes a free one.
listen: tcp://127.0.0.1:5570

# Where `meshcast worker` joins a mesh with `launch: external`.
# Workers that the broker launches use a private ipc path.
# workers_listen: tcp://127.0.0.1:5571

# An endpoint beyond loopback needs a list of keys, or `insecure: true`. See docs/security.md.
insecure: false

# Large tensors pass through shared memory between processes of one host and user.
shared_memory: true
security:
  ipc_mode: 600 # of the files of ipc endpoints, in octal
  # key: broker.key_secret # from `meshcast keygen broker`
  # clients: clients       # a public key file, a folder of them, or a list of either
  # workers: [worker.key]

# Prometheus metrics and health routes, over plain HTTP.
# metrics: tcp://127.0.0.1:9570
# status_page: true
# status_page_hosts: [mesh.example.org]

# The one folder that tensor.save may write in. tensor.load may read it, and these others.
data_dir: data
read_dirs: [~/.cache/huggingface]

# Where kept requests outlive the broker.
# state_dir: state

limits:
  message_bytes: 2GiB # one request, or one reply's results
  queue_bytes: 4GiB   # all that the broker holds at once
  timeout_ms: 60000   # the deadline of a request that names none
  client_bytes: 2GiB  # one client's pending requests
  grace_ms: 30000     # a handler that runs this long past its deadline restarts its worker
  frames: 65536       # of one request
  nesting: 32         # of lists and maps in one request
  workers: 4096       # in one mesh
  read_ahead: 2048    # messages that libzmq takes from each client before the broker reads them

# Lists of steps that `worker.run program=NAME` runs on a worker. A step's actor is `tensor`
# unless it names another, and an omitted `x` is the previous step's result.
programs:
  project:
    - {op: to_float8_dynamic, args: {block: [1, 0]}}
    - {op: linear, args: {weight: w}}
    - {op: relu}
  embed:                # a map, to run waiting requests once on their `x` concatenated
    batch: {max: 32, wait_ms: 0}
    steps:
      - {op: linear, args: {weight: w}}

# A request that names no mesh goes to the first.
meshes:
  main:
    shape: host=2,gpu=2 # labelled dimensions; ranks are row-major
    devices: auto       # or cpu, or [cuda:0, cuda:1]; ranks take them in turn
    queue: ordered      # or fair: clients take turns for fixed selections too
    launch: process     # or thread (no crash isolation), or external
    start_timeout_ms: 600000  # a worker that is not up by then is started again; 0, the default, waits
    min_workers: 4      # how many must be up for `ready` and /health; the default is all
    restart: alone      # or together: when one rank is lost, all are started anew
    torch_distributed: false  # true sets RANK, MASTER_PORT and the like; needs insecure: true
    drain_first: false  # true: a rolling restart stops each worker before it starts the new one
    memory_bytes: 1GiB  # each worker's limit on tensors; 0, the default, is none
    matmul: cublaslt    # or wgmma: on an H100, meshcast's own kernel for block-scaled FP8
    init:               # steps that run at each start of a worker; no collectives
      - op: put
        args:
          x: {dtype: float32, shape: [2, 2], data: [1, 2, -3, 4]}
          out: w
    # plugins: [libdark_frame.so]   # your own actors, as shared libraries
    # command: [python3, filter.py] # or a worker in any language, in place of meshcast's
    env: {OMP_NUM_THREADS: 1}       # variables for its workers

# Streams that pass through the mesh. docs/config-keys.md has every key.
pipelines:
  project:
    from: {socket: pull, bind: "tcp://127.0.0.1:*", format: raw, dtype: float32, shape: [-1, 2]}
    steps: # requests; the message, then each step's result, becomes `x`
      - {actor: worker, op: run, select: "?", retries: 1, priority: 0, args: {program: project}}
      - {op: eval, select: "?", args: {expr: "max(x)"}, into: peak} # or `unpack`, `drop_nil`
      - {filter: "peak > 0"} # ends the other messages
    to:
      - {socket: push, bind: "tcp://127.0.0.1:*", format: pyzmq, when: "peak < 100"}
      - {socket: pub, bind: "tcp://127.0.0.1:*", format: meshcast, when_full: latest, max_hz: 5}
      # - {file: "run-{run}.npy", overwrite: true}   # in data_dir; {run} comes from `meta`
      # - {file: all.mcrec, append: true}            # goes on after a restart
    errors: {socket: push, bind: "tcp://127.0.0.1:*"}
