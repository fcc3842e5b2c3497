"""Prints the model's answer as it comes, and then its speed.

pip install tokenizers
hf download HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors tokenizer.json \
    --local-dir examples/llm/model
examples/with-mesh.sh meshcast examples/llm/mesh.yaml python3 examples/llm/client.py 'What is rain?'
"""

import sys
import time

import meshcast

start, times = time.monotonic(), []
with meshcast.Client(sys.argv[2] if len(sys.argv) > 2 else None) as client:
    for part in client.stream("llm.generate", {"prompt": sys.argv[1]}):
        if part.partial:
            times.append(time.monotonic() - start)
            print(part.result["text"], end="", flush=True)
print()
if len(times) > 1:
    rate = (len(times) - 1) / (times[-1] - times[0])
    print(f"{len(times)} tokens: the first after {times[0]:.2f} s, then {rate:.1f} a second")
