"""The handler that $HANDLER names, served by mosec. Give --address: the default is every interface.

Requests and replies are bare bytes, which cost mosec the least.
"""

import os

import mosec


class MockModel(mosec.Worker):
    def __init__(self):
        from mock_model import infer

        self.handler = infer

    def deserialize(self, data):
        return data

    def serialize(self, data):
        return data

    def forward(self, items):
        return self.handler(items)


class Embeddings(MockModel):
    def __init__(self):
        from embeddings.worker import embed

        self.handler = embed

    def deserialize(self, data):
        return data.decode()

    def serialize(self, data):
        return data.tobytes()


if __name__ == "__main__":
    handlers = {"mock_model": (MockModel, 64), "embeddings": (Embeddings, 32)}
    worker, batch = handlers[os.environ["HANDLER"]]
    server = mosec.Server()
    server.append_worker(worker, max_batch_size=batch, max_wait_time=2)
    server.run()
