name: fast-backend
about: Four workers of half a millisecond are flooded.
duration: 23s
backend:
  workers: 4
  service_time: 500us
traffic:
  - {name: security, role: critical, path: /revoke, rate: 500/s}
  - {name: small, role: small, tenants: 10, rate: 1200/s}
  - {name: noisy, tenants: 1, rate: 14300/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
