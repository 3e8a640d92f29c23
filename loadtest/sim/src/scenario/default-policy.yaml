service: shop
version: 1
scopes:
  tenant: {header: X-Tenant, from: [127.0.0.0/8]}
routes:
  - {name: revoke, match: {prefix: /revoke}, class: critical_security}
  - {name: export, match: {prefix: /export}, class: bulk}
default_class: interactive
