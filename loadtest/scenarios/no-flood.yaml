name: no-flood
about: The usual traffic alone.
duration: 60s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
expect: {critical: 100%, small: 100%, refused: 0%}
