"""A client of the broker's HTTP server."""

import http.client
import re
from contextlib import closing

from harness import PATIENCE_S, eventually

METRICS = "metrics: tcp://127.0.0.1:*\n"


def address(broker):
    found = eventually(lambda: re.search(r"metrics are at http://(.+):(\d+)/", broker.log()))
    return found[1], int(found[2])


def fetch(broker, path, method="GET", **headers):
    """The response, with its `body` read."""
    with closing(http.client.HTTPConnection(*address(broker), timeout=PATIENCE_S)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def get(broker, path, method="GET", **headers):
    response = fetch(broker, path, method, **headers)
    return response.status, response.body.decode()
