name: scale-out
about: A crowd brings demand to four times the fleet's capacity, and new replicas take 45 s to start.
duration: 300s
policy: |
  service: shop
  version: 1
  scopes:
    tenant: {header: X-Tenant, from: [127.0.0.0/8]}
  routes:
    - {name: revoke, match: {prefix: /revoke}, class: critical_security}
    - {name: export, match: {prefix: /export}, class: bulk}
  default_class: interactive
  autoscaling: {min: 2, max: 40}
gates: {count: 2, own_backend: true}
autoscaler: {startup: 45s}
backend:
  workers: 8
  service_time: 100ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 5/s, timeout: 3s}
  - {name: small, role: small, tenants: 10, rate: 35/s, timeout: 3s}
  - {name: crowd, networks: 20000, rate: 600/s, from: 20s, timeout: 3s}
score: {change: 20s}
expect: {score: 0.85, critical: 100%, small: 99%}
