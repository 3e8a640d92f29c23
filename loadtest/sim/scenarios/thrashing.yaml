name: thrashing
about: A backend bound by four cores loses speed as its threads pile up.
duration: 123s
backend:
  workers: 1000
  service_time: 10ms
  delay: 30ms
  cores: 4
  thrash: {above: 50, loss: 1%}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
