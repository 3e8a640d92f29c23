name: retry-storm
about: Clients try four times, ignoring Retry-After, and outnumber the capacity.
duration: 123s
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s, retry: {attempts: 4, backoff: 100ms}}
  - {name: small, role: small, tenants: 10, rate: 60/s, retry: {attempts: 4, backoff: 100ms}}
  - {name: eager, tenants: 3, rate: 800/s, from: 3s, retry: {attempts: 4, backoff: 100ms}}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, small: 99%}
