name: security-event
about: In the middle of a flood, revocations surge to 40% of the capacity.
duration: 141s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, networks: 500, rate: 25/s, changes: [{at: 21s, rate: 160/s}]}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s, from: 3s}
score: {change: 21s}
expect: {score: 0.9, critical: 100%, small: 99%}
