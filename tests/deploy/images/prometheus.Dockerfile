# Stands in for prom/prometheus.
FROM tidegate-test/debian
RUN apt-get download prometheus && dpkg --extract prometheus_*.deb /unpacked && mv /unpacked/usr/bin/prometheus /bin \
    && rm -r /unpacked prometheus_*.deb && install -d -o nobody /prometheus \
    && install -D -m 644 /dev/null /etc/prometheus/prometheus.yml
USER nobody
ENTRYPOINT ["/bin/prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
