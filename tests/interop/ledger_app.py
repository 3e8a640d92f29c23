"""An application with four connections to PostgreSQL: `ledger_app.py PORT CONNINFO`.

`GET /report` is a slow aggregate and `POST /pay` one committed row. Each response says in
`X-Waited` whether its request found all four connections taken.
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from psycopg_pool import ConnectionPool

CONNECTIONS = 4
# The sleep stands for a scan that waits for its disk.
REPORT = "SELECT pg_sleep(0.2), count(*), sum(amount) FROM payments"
PAY = "INSERT INTO payments (amount) VALUES (1)"

pool = ConnectionPool(sys.argv[2], min_size=CONNECTIONS, timeout=120, open=True)
# The requests that hold a connection or wait for one.
at_work: set[object] = set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.execute(REPORT)

    def do_POST(self) -> None:
        self.execute(PAY)

    def execute(self, statement: str) -> None:
        at_work.add(self)
        waited = len(at_work) > CONNECTIONS
        try:
            with pool.connection() as connection:
                connection.execute(statement.encode())
        finally:
            at_work.remove(self)
        self.send_response(200)
        self.send_header("X-Waited", str(int(waited)))
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 256


pool.wait()
Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
