name: workers-fall-later
about: The backend loses 11 of its 16 workers in the middle of a flood.
duration: 141s
backend:
  workers: 16
  service_time: 40ms
  changes:
    - {at: 21s, workers: 5}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 3s}
score: {change: 21s}
expect: {score: 0.9, critical: 100%, small: 99%}
