"""Two flowgraphs around mesh.yaml's spectrometer. One sends a file of complex64 samples, tagged as
a receiver would. The other saves the spectra as float32, and prints their tags.

Usage: flowgraph.py CONFIG_FOLDER IN OUT
"""

import os
import sys
import time

import pmt
from gnuradio import blocks, gr, zeromq

CHANNELS, BLOCK = 1024, 16384
folder, in_path, out_path = sys.argv[1:]

rx_time = pmt.make_tuple(pmt.from_uint64(1_700_000_000), pmt.from_double(0.25))
tagger = blocks.tags_strobe(gr.sizeof_gr_complex, rx_time, 100_000, pmt.intern("rx_time"))
add = blocks.add_cc()  # the strobe's samples are zeros
sender = gr.top_block()
sender.connect(blocks.file_source(gr.sizeof_gr_complex, in_path), (add, 0))
sender.connect(tagger, (add, 1))
sender.connect(add, zeromq.push_sink(gr.sizeof_gr_complex, 1, f"ipc://{folder}/samples", 100, True))

spectra = blocks.vector_sink_f(CHANNELS)
file = blocks.file_sink(gr.sizeof_float * CHANNELS, out_path)
source = zeromq.pull_source(gr.sizeof_float, CHANNELS, f"ipc://{folder}/spectra", 100, True)
receiver = gr.top_block()
receiver.connect(source, spectra)
receiver.connect(source, file)

receiver.start()
sender.start()
count = os.path.getsize(in_path) // gr.sizeof_gr_complex // BLOCK
while min(file.nitems_read(0), spectra.nitems_read(0)) < count:  # a ZeroMQ source never ends
    time.sleep(0.05)
for graph in (sender, receiver):
    graph.stop()
    graph.wait()
file.close()
for tag in spectra.tags():
    print(f"spectrum {tag.offset}: {tag.key} {tag.value}")
