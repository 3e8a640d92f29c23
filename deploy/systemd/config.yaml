# Any option of `tidegate run --help`. Paths are relative to this file.
# After a change: systemctl reload tidegate

upstream: 127.0.0.1:3000

# Both IPv4 and IPv6.
listen: "[::]:443"
tls_cert: tls/fullchain.pem
tls_key: tls/privkey.pem

policy: policy.yaml
trust: key.pub.pem
