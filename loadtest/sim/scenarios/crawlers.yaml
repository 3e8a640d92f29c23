name: crawlers
about: Crawlers from 5,000 networks flood a site whose visitors load pages with 20 assets.
duration: 123s
policy: |
  service: site
  version: 1
  routes:
    - {name: assets, match: {suffix: .css}, class: interactive}
    - {name: visitors, match: {cookie: session}, class: interactive}
  default_class: bulk
backend:
  workers: 16
  service_time: 40ms
traffic:
  - {name: visitor, role: small, networks: 500, rate: 10/s, headers: {cookie: session=1}, assets: {count: 20, path: "/static/{n}.css", cost: 0.1}}
  - {name: crawler, networks: 5000, path: "/page/{n}", paths: {count: 1000}, rate: 2000/s, from: 3s}
score: {change: 3s}
expect: {score: 0.9, small: 99%}
