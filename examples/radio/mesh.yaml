# A spectrometer between two GNU Radio flowgraphs; flowgraph.py has both. Complex samples come from
# a ZMQ PUSH Sink, and spectra of 1,024 channels go to a ZMQ PULL Source. Both have pass_tags on.
programs:
  spectrum: # x is complex64[16, 1024]
    - {op: fft}
    - {op: eval, args: {expr: "mean(real(x)**2 + imag(x)**2, axis=0)"}}

meshes:
  main: {shape: w=4}

pipelines:
  spectrometer:
    # GNU Radio sends a different number of samples each time; `block` evens them out.
    from: {socket: pull, connect: "ipc://samples", format: gnuradio, dtype: complex64, shape: [-1, 1024], block: 16384, tail: pad}
    steps:
      - {actor: worker, op: run, select: "?", retries: 1, args: {program: spectrum}}
    # Each spectrum is one item, which gets the tags of all its samples.
    to: {socket: push, bind: "ipc://spectra", format: gnuradio, vlen: 1024}
