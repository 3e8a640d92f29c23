name: wide-backend
about: A backend of 256 workers is flooded.
duration: 63s
backend:
  workers: 256
  service_time: 200ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 80/s, timeout: 2s}
  - {name: small, role: small, tenants: 10, rate: 192/s, timeout: 2s}
  - {name: noisy, tenants: 1, rate: 4000/s, from: 3s, timeout: 2s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
