name: llm
about: A batching inference server streams replies of about 5 to 60 s, and one tenant floods it.
duration: 1860s
backend:
  workers: 32
  service_time: 15s
  spread: 0.6
  batch_slowdown: 1%
  stream_after: 2%
traffic:
  - {name: small, role: small, tenants: 10, rate: 0.3/s, method: POST, timeout: 20s}
  - {name: noisy, tenants: 1, rate: 4/s, from: 60s, method: POST, timeout: 20s}
score: {change: 60s, settle: 2m}
expect: {score: 0.9, small: 99%}
