name: failover
about: A failed region's tenants arrive at once, and its exports with them.
duration: 130s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: local, tenants: 20, rate: 120/s}
  - {name: moved, role: small, tenants: 30, rate: 150/s, from: 10s}
  - {name: exporter, tenants: 4, path: /export, rate: 60/s, changes: [{at: 10s, rate: 400/s}]}
score: {change: 10s}
expect: {score: 0.9, critical: 100%, small: 99%}
