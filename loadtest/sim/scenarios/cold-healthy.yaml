name: cold-healthy
about: The gate starts in the middle of heavy traffic that the backend has room for.
duration: 30s
backend:
  workers: 1000
  service_time: 200ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: busy, tenants: 5, rate: 1915/s}
score: {change: 0s, settle: 2s}
expect: {score: 0.9, refused: 0.1%}
