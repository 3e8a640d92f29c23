name: demo
about: |
  The backend has 16 workers and takes 80 ms a request: room for 200 requests/s. As thread-pool
  servers do, it queues without end and works on for clients that have left. Clients wait 1 s.

  Its usual load is 15 critical requests/s and ten small tenants at 4 requests/s each. After 3 s,
  one tenant adds 400 interactive requests/s and another adds 400 exports/s.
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
