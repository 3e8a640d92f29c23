name: region-lost
about: A lost region's clients arrive at a fleet sized for its own, and retry whatever fails.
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
  autoscaling: {min: 4, max: 40}
gates: {count: 4, own_backend: true}
autoscaler: {startup: 60s}
backend:
  workers: 8
  service_time: 100ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 5/s, timeout: 3s}
  - {name: local, role: small, tenants: 100, rate: 195/s, timeout: 3s}
  - {name: moved, tenants: 4, rate: 300/s, from: 30s, timeout: 3s, retry: {attempts: 3, backoff: 500ms}}
  - {name: exports, tenants: 4, path: /export, rate: 20/s, from: 30s, timeout: 3s}
score: {change: 30s}
expect: {score: 0.85, critical: 100%, small: 95%}
