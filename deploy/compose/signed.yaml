# Runs the gate on a signed policy. Compose applies this once it is copied to compose.override.yaml.
services:
  gate:
    environment:
      TIDEGATE_POLICY: /etc/tidegate/policy.yaml
      TIDEGATE_TRUST: /etc/tidegate/key.pub.pem
    volumes:
      # The folder, since signing replaces the file and a mount of the file would keep the old one.
      - ./policy:/etc/tidegate:ro
