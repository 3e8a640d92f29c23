name: autoscaler-outage
about: Demand climbs to four times the capacity, and no new workers come.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: growing, tenants: 5, rate: 100/s, changes: [{at: 3s, over: 90s, rate: 1500/s}]}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
