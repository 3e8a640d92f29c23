name: gunicorn-threads
about: One tenant floods 32 threads that compute under one interpreter lock.
duration: 63s
backend:
  workers: 32
  cores: 1
  service_time: 10ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 6/s}
  - {name: small, role: small, tenants: 10, rate: 15/s}
  - {name: noisy, tenants: 1, rate: 500/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
