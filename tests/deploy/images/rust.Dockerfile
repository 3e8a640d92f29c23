# Stands in for the official Rust image, with this machine's toolchain and certificate authorities.
FROM tidegate-test/debian
RUN apt-get install -y --no-install-recommends g++ make && apt-get clean
COPY toolchain /usr/local
COPY ca-certificates.crt /etc/ssl/certs/
