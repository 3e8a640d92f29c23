name: demo
about: |
  The backend has 16 workers and takes 40 ms a request: room for 400 requests/s. As thread-pool
  servers do, it queues without end and works on for clients that have left. Clients wait 1 s.

  Its usual load is 25 critical requests/s and ten small tenants at 6 requests/s each. After 3 s,
  one tenant adds 1,000 interactive requests/s and another adds 1,000 exports/s.
duration: 16s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 1000/s, from: 3s}
  - {name: exporter, tenants: 1, path: /export, rate: 1000/s, from: 3s}
score: {change: 3s}
