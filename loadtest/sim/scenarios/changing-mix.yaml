name: changing-mix
about: One route carries everything, and its mix swings between 4 ms and 200 ms requests.
duration: 80s
backend:
  workers: 128
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: cheap, tenants: 5, cost: 0.1, rate: 1000/s, changes: [{at: 20s, rate: 50/s}, {at: 40s, rate: 1000/s}]}
  - {name: dear, tenants: 5, cost: 5, rate: 5/s, changes: [{at: 20s, rate: 400/s}, {at: 40s, rate: 5/s}, {at: 50s, rate: 400/s}]}
score: {change: 20s}
expect: {score: 0.9, critical: 100%, refused: 0.1%}
