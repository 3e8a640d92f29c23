# A server: it boots systemd for the edge tests, and is the Kubernetes node.
FROM tidegate-test/debian
RUN apt-get install -y --no-install-recommends systemd dbus ca-certificates curl openssl procps \
    containerd runc containernetworking-plugins iproute2 iptables conntrack && apt-get clean
