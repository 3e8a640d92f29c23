name: slow-backend
about: Eight workers of two seconds are flooded.
duration: 903s
backend:
  workers: 8
  service_time: 2s
traffic:
  - {name: security, role: critical, path: /revoke, rate: 0.25/s, timeout: 30s}
  - {name: small, role: small, tenants: 10, rate: 0.6/s, timeout: 30s}
  - {name: noisy, tenants: 1, rate: 11/s, from: 3s, timeout: 30s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
