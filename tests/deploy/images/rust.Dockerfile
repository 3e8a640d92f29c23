# Stands in for the official Rust image, with this machine's toolchain and certificate authorities.
FROM tidegate-test/debian
RUN apt-get install -y --no-install-recommends g++ make && apt-get clean
COPY toolchain /usr/local
# In place of what rustup would fetch.
COPY llvm /opt/llvm
RUN ln -s /opt/llvm/bin/llvm-profdata /usr/local/bin/ && llvm-profdata --version
COPY ca-certificates.crt /etc/ssl/certs/
