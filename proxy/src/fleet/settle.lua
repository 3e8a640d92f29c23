-- Takes one replica's reports, and renews its leases. All time is the store's own.
--
-- KEYS: the roll of replicas; then for each report its key, and the key that it had before.
-- ARGV: the replica, the seconds that a lease lasts and in which demand fades; then for each report
--       the rate, what was used, what was owed before that, the demand and the concurrency held.
-- Returns the number of replicas; then for each report what is owed, the replica's share and the
-- concurrency that the others hold. They are strings, since numbers would lose their fractions.

-- This part of a quota is shared evenly, so that a quiet replica never has nothing.
local EVEN = 0.1
-- Reports arrive in lumps. A full bucket keeps this many seconds of its inflow to meet them.
local SLACK = 0.25
local LONGEST = 366 * 24 * 3600

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local replica, lasts, fades = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

redis.call('ZADD', KEYS[1], now, replica)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - lasts)
redis.call('EXPIRE', KEYS[1], math.ceil(lasts))
local answer = { tostring(redis.call('ZCARD', KEYS[1])) }

local function settle(key, earlier, rate, used, owed, demand, held)
  if key ~= earlier and redis.call('EXISTS', key) == 0 and redis.call('EXISTS', earlier) == 1 then
    redis.call('RENAME', earlier, key)
  end
  local fields = redis.call('HGETALL', key)
  local replicas, all_demand, held_elsewhere = 1, demand, 0
  for i = 1, #fields, 2 do
    local field = fields[i]
    local at, first, second = string.match(fields[i + 1], '(%S+) (%S+) ?(%S*)')
    local age = math.max(now - at, 0)
    if field == 'bucket' then
      owed = math.max(first - age * rate, -SLACK * rate)
    elseif age > lasts then
      redis.call('HDEL', key, field)
    elseif field ~= replica then
      replicas = replicas + 1
      all_demand = all_demand + first * math.exp(-age / fades)
      held_elsewhere = held_elsewhere + second
    end
  end
  owed = owed + used
  redis.call('HSET', key,
    'bucket', string.format('%.6f %.6f', now, owed),
    replica, string.format('%.6f %.6f %d', now, demand, held))
  local refill = rate > 0 and math.max(owed, 0) / rate or 0
  redis.call('EXPIRE', key, math.ceil(math.min(refill, LONGEST) + lasts))

  local by_demand = all_demand > 0 and demand / all_demand or 1 / replicas
  table.insert(answer, tostring(owed))
  table.insert(answer, tostring((1 - EVEN) * by_demand + EVEN / replicas))
  table.insert(answer, tostring(held_elsewhere))
end

for report = 1, (#KEYS - 1) / 2 do
  local function number(n)
    return tonumber(ARGV[3 + 5 * (report - 1) + n])
  end
  settle(KEYS[2 * report], KEYS[2 * report + 1], number(1), number(2), number(3), number(4), number(5))
end
return answer
