"""Serves MiniLM's sentence embeddings. client.py says how to run it."""

from sentence_transformers import SentenceTransformer

import meshcast

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
minilm = meshcast.Actor("minilm")


@minilm.op(batch=32)
def embed(text: list[object]) -> list[object]:
    """Gives a text's 384 numbers, as a vector of length 1."""
    vectors = iter(model.encode([one for one in text if isinstance(one, str)]))
    refusal = meshcast.Error("bad_argument", "text must be a string")  # fails only its own request
    return [next(vectors) if isinstance(one, str) else refusal for one in text]


if __name__ == "__main__":
    meshcast.serve(minilm)
