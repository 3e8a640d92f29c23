name: eight-seats
about: Under a hard limit of 8, the flood's clients hang up while the backend works for them.
duration: 10s
policy: |
  service: shop
  version: 1
  capacity: {concurrency: 8}
  scopes:
    tenant: {header: X-Tenant, from: [127.0.0.0/8]}
  routes:
    - {name: revoke, match: {prefix: /revoke}, class: critical_security}
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s}
  - {name: impatient, tenants: 1, rate: 2000/s, timeout: 20ms}
expect: {critical: 100%, small: 99%}
