name: rare-routes
about: Traffic over 100 barely seen routes grows fivefold and slows threefold, within the capacity.
duration: 63s
policy: |
  service: shop
  version: 1
  scopes:
    tenant: {header: X-Tenant, from: [127.0.0.0/8]}
  routes:
    - {name: revoke, match: {prefix: /revoke}, class: critical_security}
    - {name: r0, match: {path: /r/0}, class: interactive}
    - {name: r1, match: {path: /r/1}, class: interactive}
    - {name: r2, match: {path: /r/2}, class: interactive}
    - {name: r3, match: {path: /r/3}, class: interactive}
    - {name: r4, match: {path: /r/4}, class: interactive}
    - {name: r5, match: {path: /r/5}, class: interactive}
    - {name: r6, match: {path: /r/6}, class: interactive}
    - {name: r7, match: {path: /r/7}, class: interactive}
    - {name: r8, match: {path: /r/8}, class: interactive}
    - {name: r9, match: {path: /r/9}, class: interactive}
    - {name: r10, match: {path: /r/10}, class: interactive}
    - {name: r11, match: {path: /r/11}, class: interactive}
    - {name: r12, match: {path: /r/12}, class: interactive}
    - {name: r13, match: {path: /r/13}, class: interactive}
    - {name: r14, match: {path: /r/14}, class: interactive}
    - {name: r15, match: {path: /r/15}, class: interactive}
    - {name: r16, match: {path: /r/16}, class: interactive}
    - {name: r17, match: {path: /r/17}, class: interactive}
    - {name: r18, match: {path: /r/18}, class: interactive}
    - {name: r19, match: {path: /r/19}, class: interactive}
    - {name: r20, match: {path: /r/20}, class: interactive}
    - {name: r21, match: {path: /r/21}, class: interactive}
    - {name: r22, match: {path: /r/22}, class: interactive}
    - {name: r23, match: {path: /r/23}, class: interactive}
    - {name: r24, match: {path: /r/24}, class: interactive}
    - {name: r25, match: {path: /r/25}, class: interactive}
    - {name: r26, match: {path: /r/26}, class: interactive}
    - {name: r27, match: {path: /r/27}, class: interactive}
    - {name: r28, match: {path: /r/28}, class: interactive}
    - {name: r29, match: {path: /r/29}, class: interactive}
    - {name: r30, match: {path: /r/30}, class: interactive}
    - {name: r31, match: {path: /r/31}, class: interactive}
    - {name: r32, match: {path: /r/32}, class: interactive}
    - {name: r33, match: {path: /r/33}, class: interactive}
    - {name: r34, match: {path: /r/34}, class: interactive}
    - {name: r35, match: {path: /r/35}, class: interactive}
    - {name: r36, match: {path: /r/36}, class: interactive}
    - {name: r37, match: {path: /r/37}, class: interactive}
    - {name: r38, match: {path: /r/38}, class: interactive}
    - {name: r39, match: {path: /r/39}, class: interactive}
    - {name: r40, match: {path: /r/40}, class: interactive}
    - {name: r41, match: {path: /r/41}, class: interactive}
    - {name: r42, match: {path: /r/42}, class: interactive}
    - {name: r43, match: {path: /r/43}, class: interactive}
    - {name: r44, match: {path: /r/44}, class: interactive}
    - {name: r45, match: {path: /r/45}, class: interactive}
    - {name: r46, match: {path: /r/46}, class: interactive}
    - {name: r47, match: {path: /r/47}, class: interactive}
    - {name: r48, match: {path: /r/48}, class: interactive}
    - {name: r49, match: {path: /r/49}, class: interactive}
    - {name: r50, match: {path: /r/50}, class: interactive}
    - {name: r51, match: {path: /r/51}, class: interactive}
    - {name: r52, match: {path: /r/52}, class: interactive}
    - {name: r53, match: {path: /r/53}, class: interactive}
    - {name: r54, match: {path: /r/54}, class: interactive}
    - {name: r55, match: {path: /r/55}, class: interactive}
    - {name: r56, match: {path: /r/56}, class: interactive}
    - {name: r57, match: {path: /r/57}, class: interactive}
    - {name: r58, match: {path: /r/58}, class: interactive}
    - {name: r59, match: {path: /r/59}, class: interactive}
    - {name: r60, match: {path: /r/60}, class: interactive}
    - {name: r61, match: {path: /r/61}, class: interactive}
    - {name: r62, match: {path: /r/62}, class: interactive}
    - {name: r63, match: {path: /r/63}, class: interactive}
    - {name: r64, match: {path: /r/64}, class: interactive}
    - {name: r65, match: {path: /r/65}, class: interactive}
    - {name: r66, match: {path: /r/66}, class: interactive}
    - {name: r67, match: {path: /r/67}, class: interactive}
    - {name: r68, match: {path: /r/68}, class: interactive}
    - {name: r69, match: {path: /r/69}, class: interactive}
    - {name: r70, match: {path: /r/70}, class: interactive}
    - {name: r71, match: {path: /r/71}, class: interactive}
    - {name: r72, match: {path: /r/72}, class: interactive}
    - {name: r73, match: {path: /r/73}, class: interactive}
    - {name: r74, match: {path: /r/74}, class: interactive}
    - {name: r75, match: {path: /r/75}, class: interactive}
    - {name: r76, match: {path: /r/76}, class: interactive}
    - {name: r77, match: {path: /r/77}, class: interactive}
    - {name: r78, match: {path: /r/78}, class: interactive}
    - {name: r79, match: {path: /r/79}, class: interactive}
    - {name: r80, match: {path: /r/80}, class: interactive}
    - {name: r81, match: {path: /r/81}, class: interactive}
    - {name: r82, match: {path: /r/82}, class: interactive}
    - {name: r83, match: {path: /r/83}, class: interactive}
    - {name: r84, match: {path: /r/84}, class: interactive}
    - {name: r85, match: {path: /r/85}, class: interactive}
    - {name: r86, match: {path: /r/86}, class: interactive}
    - {name: r87, match: {path: /r/87}, class: interactive}
    - {name: r88, match: {path: /r/88}, class: interactive}
    - {name: r89, match: {path: /r/89}, class: interactive}
    - {name: r90, match: {path: /r/90}, class: interactive}
    - {name: r91, match: {path: /r/91}, class: interactive}
    - {name: r92, match: {path: /r/92}, class: interactive}
    - {name: r93, match: {path: /r/93}, class: interactive}
    - {name: r94, match: {path: /r/94}, class: interactive}
    - {name: r95, match: {path: /r/95}, class: interactive}
    - {name: r96, match: {path: /r/96}, class: interactive}
    - {name: r97, match: {path: /r/97}, class: interactive}
    - {name: r98, match: {path: /r/98}, class: interactive}
    - {name: r99, match: {path: /r/99}, class: interactive}
backend:
  workers: 64
  service_time: 40ms
  changes:
    - {at: 3s, slowdown: 3}
traffic:
  - {name: security, role: critical, path: /revoke, rate: 25/s}
  - {name: small, role: small, tenants: 10, rate: 60/s, path: "/r/{n}", paths: {count: 100, cost_ratio: 10}}
  - {name: busy, tenants: 5, rate: 350/s, from: 3s, path: "/r/{n}", paths: {count: 100, cost_ratio: 10}}
score: {change: 3s}
expect: {score: 0.9, critical: 100%, refused: 0.1%}
