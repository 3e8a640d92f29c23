name: backend-sheds
about: The flooded backend has no backlog to speak of, and answers 503 when it is full.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
  backlog: 4
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, small: 95%}
