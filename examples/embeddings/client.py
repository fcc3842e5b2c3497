"""Ranks some sentences by how well they answer a question. Each text is a request of its own.

pip install sentence-transformers
examples/with-mesh.sh meshcast examples/embeddings/mesh.yaml python3 examples/embeddings/client.py
"""

import sys

import meshcast

QUESTION = "What should I cook tonight?"
SENTENCES = ["The train leaves at nine.", "Pasta makes a quick dinner.", "Cats sleep a lot."]

with meshcast.Client(sys.argv[1] if len(sys.argv) > 1 else None) as client:
    futures = [
        client.submit("minilm.embed", {"text": text}, select="?", mode="first")
        for text in [QUESTION, *SENTENCES]
    ]
    question, *vectors = (future.result() for future in futures)
scores = {text: vector @ question for text, vector in zip(SENTENCES, vectors, strict=True)}
for text in sorted(scores, key=lambda text: -scores[text]):
    print(f"{scores[text]:5.2f} {text}")
