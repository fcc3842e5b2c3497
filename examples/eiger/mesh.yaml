# Sums each image of an Eiger detector, and writes the sums of each series to a file that grows:
# data/series-1.npy, with each image's ids and times in data/series-1.jsonl.
data_dir: data

meshes:
  main: {shape: w=2}

pipelines:
  sums:
    from:
      socket: pull
      connect: # the detector uses one of the two
        - "${STREAM1:-tcp://127.0.0.1:9999}"
        - "${STREAM2:-tcp://127.0.0.1:31001}"
      format: dectris
      sequence: image_id
    steps: # 65535 marks the gaps and bad pixels of a uint16 image
      - {op: eval, select: "?", retries: 1, args: {expr: "sum(where(x < 65535, x, 0))"}}
    to: {file: "series-{series_id}.npy"}
