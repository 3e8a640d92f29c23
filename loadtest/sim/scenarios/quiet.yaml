name: quiet
about: Two requests a second meet a latency that varies tenfold.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
  changes:
    - {at: 10s, slowdown: 10}
    - {at: 25s, slowdown: 1}
    - {at: 40s, slowdown: 4}
    - {at: 45s, slowdown: 10}
    - {at: 70s, slowdown: 2}
    - {at: 90s, slowdown: 8}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 0.6/s, timeout: 3s}
  - {name: small, role: small, tenants: 10, rate: 1.44/s, timeout: 3s}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, refused: 0%}
