# Stands in for kennethreitz/httpbin: the same application on the same port, with four workers.
FROM tidegate-test/debian
RUN apt-get install -y --no-install-recommends gunicorn python3-httpbin && apt-get clean
CMD ["gunicorn", "--bind", "0.0.0.0:80", "--workers", "4", "--preload", "httpbin:app"]
