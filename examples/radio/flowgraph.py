"""Streams a file of complex64 samples through mesh.yaml's pipeline, into another file.

Usage: flowgraph.py CONFIG_FOLDER IN OUT. The input is a whole number of the pipeline's blocks.
"""

import os
import sys
import time

from gnuradio import blocks, gr, zeromq

folder, in_path, out_path = sys.argv[1:]
item = gr.sizeof_gr_complex

source = blocks.file_source(item, in_path)
to_mesh = zeromq.push_sink(item, 1, f"ipc://{folder}/to_mesh")
from_mesh = zeromq.pull_source(item, 1, f"ipc://{folder}/from_mesh")
sink = blocks.file_sink(item, out_path)

graph = gr.top_block()
graph.connect(source, to_mesh)
graph.connect(from_mesh, sink)
graph.start()
while sink.nitems_read(0) < os.path.getsize(in_path) // item:  # a ZeroMQ source never ends
    time.sleep(0.05)
graph.stop()
graph.wait()
sink.close()
