name: upload-storm
about: Large uploads, each five times the usual work, arrive in bulk.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: uploader, tenants: 20, method: POST, path: /export, body: 128KiB, cost: 5, rate: 250/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
