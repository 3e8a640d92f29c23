name: eight-gates-cold
about: Eight gates that share one bottleneck start in the middle of a flood.
duration: 120s
gates: {count: 8, clock_skew: 30s}
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: noisy, tenants: 1, rate: 2000/s}
expect: {score: 0.9, critical: 100%, small: 99%}
