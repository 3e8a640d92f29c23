"""Steady requests in the background, each with its result and its time."""

import http.client
import threading
import time


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        return response.status
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__
    finally:
        connection.close()


class Traffic:
    """Each request is on a new connection. The clients stop by themselves after five minutes."""

    def __init__(self, port, path, clients=2):
        self.results = []
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self.send, args=(port, path)) for _ in range(clients)
        ]

    def send(self, port, path):
        deadline = time.monotonic() + 300
        while not self.stopping.wait(0.02) and time.monotonic() < deadline:
            status = get(port, path)
            self.results.append((time.monotonic(), status))

    def statuses(self, since=0):
        return [status for at, status in list(self.results) if at >= since]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()
