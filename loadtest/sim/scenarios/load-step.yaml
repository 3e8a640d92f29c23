name: load-step
about: Traffic steps from 50 to 2,000 requests a second, and the backend has room.
duration: 33s
backend:
  workers: 1000
  service_time: 200ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 15/s}
  - {name: small, role: small, tenants: 10, rate: 36/s}
  - {name: busy, tenants: 5, rate: 1950/s, from: 3s}
score: {change: 3s, settle: 2s}
expect: {score: 0.9, refused: 0.1%}
