name: busy
about: The backend is 90% busy, a third of it with exports.
duration: 120s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: busy, tenants: 5, rate: 155/s}
  - {name: exporter, tenants: 1, path: /export, rate: 120/s}
expect: {score: 0.9, critical: 100%, refused: 0.1%}
