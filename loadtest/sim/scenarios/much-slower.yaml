name: much-slower
about: Every request becomes eight times slower, and the capacity still suffices.
duration: 70s
backend:
  workers: 256
  service_time: 40ms
  changes:
    - {at: 10s, slowdown: 8}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s, timeout: 3s}
  - {name: small, role: small, tenants: 10, rate: 60/s, timeout: 3s}
  - {name: busy, tenants: 5, rate: 350/s, timeout: 3s}
score: {change: 10s}
expect: {score: 0.9, critical: 100%, refused: 0.1%}
