name: scaler-lost
about: The autoscaler has shrunk an idle fleet to its floor, and is away when three times its capacity arrives.
duration: 480s
policy: |
  service: shop
  version: 1
  scopes:
    tenant: {header: X-Tenant, from: [127.0.0.0/8]}
  routes:
    - {name: revoke, match: {prefix: /revoke}, class: critical_security}
    - {name: export, match: {prefix: /export}, class: bulk}
  default_class: interactive
  autoscaling: {min: 3, max: 40, cooldown: 1m}
gates: {count: 6, own_backend: true}
autoscaler: {outage: {from: 170s, until: 360s}}
backend:
  workers: 8
  service_time: 100ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 5/s, timeout: 3s}
  - {name: small, role: small, tenants: 10, rate: 10/s, timeout: 3s}
  - {name: crowd, networks: 20000, rate: 700/s, from: 180s, timeout: 3s}
score: {change: 180s}
expect: {score: 0.85, critical: 100%, small: 99%}
