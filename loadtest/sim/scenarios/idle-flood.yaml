name: idle-flood
about: A flood follows a minute without traffic.
duration: 180s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s, from: 60s}
  - {name: small, role: small, tenants: 10, rate: 60/s, from: 60s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 60s}
  - {name: earlier, tenants: 10, rate: 60/s, until: 1s}
score: {change: 60s}
expect: {score: 0.9, critical: 100%, small: 99%}
