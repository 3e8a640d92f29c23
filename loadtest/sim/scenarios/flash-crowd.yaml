name: flash-crowd
about: Anonymous visitors from 20,000 networks arrive at five times the capacity.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: crowd, networks: 20000, rate: 2000/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
