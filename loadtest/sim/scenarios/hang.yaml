name: hang
about: The backend hangs for five seconds in the middle of a flood.
duration: 135s
backend:
  workers: 16
  service_time: 40ms
  changes:
    - {at: 10s, until: 15s, fault: hang}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 3s}
score: {change: 15s, settle: 0s}
expect: {score: 0.9, small: 99%}
