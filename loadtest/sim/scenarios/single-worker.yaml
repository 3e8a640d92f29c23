name: single-worker
about: A backend that serves one request at a time is flooded.
duration: 123s
backend:
  workers: 1
  service_time: 50ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 1.25/s}
  - {name: small, role: small, tenants: 10, rate: 3/s}
  - {name: noisy, tenants: 1, rate: 96/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
