name: slower
about: Every request becomes three times slower, and the capacity still suffices.
duration: 63s
backend:
  workers: 64
  service_time: 40ms
  changes:
    - {at: 3s, slowdown: 3}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: busy, tenants: 5, rate: 350/s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, refused: 0.1%}
