name: demo
about: |
  The backend has 16 workers and takes 80 ms a request: room for 200 a second.
  As thread-pool servers do, it queues without end and works on for clients that
  have left. A request is lost if it has no answer in 1 s.

  Its usual load is 15 critical requests a second, and 4 from each of ten small
  tenants. After 3 s, one tenant adds 400 more, and another adds 400 exports.
duration: 16s
backend:
  workers: 16
  service_time: 80ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 15/s}
  - {name: small, role: small, tenants: 10, rate: 40/s}
  - {name: noisy, tenants: 1, rate: 400/s, from: 3s}
  - {name: exporter, tenants: 1, path: /export, rate: 400/s, from: 3s}
score: {change: 3s}
