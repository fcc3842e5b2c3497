"""Streams a file of complex64 samples through mesh.yaml's pipeline, into another file.

Usage: flowgraph.py CONFIG_FOLDER IN OUT. The input is a whole number of the pipeline's blocks.
"""

import os
import sys

from gnuradio import blocks, gr, zeromq

folder, in_path, out_path = sys.argv[1:]
item = gr.sizeof_gr_complex

source = blocks.file_source(item, in_path)
to_mesh = zeromq.push_sink(item, 1, f"ipc://{folder}/to_mesh")
from_mesh = zeromq.pull_source(item, 1, f"ipc://{folder}/from_mesh")
all_back = blocks.head(item, os.path.getsize(in_path) // item)
sink = blocks.file_sink(item, out_path)

graph = gr.top_block()
graph.connect(source, to_mesh)
graph.connect(from_mesh, all_back, sink)
graph.run()
