// Holds the event loop for the microseconds that a request names in X-Work.
const http = require("node:http");

http
  .createServer((request, response) => {
    const end = performance.now() + Number(request.headers["x-work"] ?? 0) / 1000;
    while (performance.now() < end);
    response.end("done\n");
  })
  .listen(Number(process.env.PORT), "127.0.0.1");
