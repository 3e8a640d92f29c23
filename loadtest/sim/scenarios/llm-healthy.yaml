name: llm-healthy
about: A batching inference server streams long replies at 70% of its capacity.
duration: 900s
backend:
  workers: 64
  service_time: 15s
  spread: 0.6
  batch_slowdown: 1%
  stream_after: 2%
traffic:
  - {name: small, role: small, tenants: 10, rate: 1.8/s, method: POST, timeout: 20s}
score: {change: 0s, settle: 2m}
expect: {score: 0.9, refused: 0.1%}
