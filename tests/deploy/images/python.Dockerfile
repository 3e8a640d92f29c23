# Has Python and pip, and no compiler.
FROM tidegate-test/debian
RUN apt-get install -y --no-install-recommends python3-venv && apt-get clean
