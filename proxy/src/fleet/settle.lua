-- Takes one replica's reports, and renews its leases. All time is the store's own.
--
-- KEYS: the roll of replicas; then for each report its key, and the key that it had before.
-- ARGV: the replica, the seconds that a lease lasts, in which demand fades and for which a share
--       holds; then for each report the rate, what was used, what was owed before that, the demand
--       and the concurrency held.
-- Returns the number of replicas; then for each report what is owed, the replica's share and the
-- concurrency that the others hold. They are strings, since numbers would lose their fractions.

-- This part of a quota is shared evenly, so that a quiet replica never has nothing.
local EVEN = 0.1
-- Reports arrive in lumps. A full bucket keeps this many seconds of its inflow to meet them.
local SLACK = 0.25
local LONGEST = 366 * 24 * 3600

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local replica, lasts, fades, holds = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

redis.call('ZADD', KEYS[1], now, replica)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - lasts)
redis.call('EXPIRE', KEYS[1], math.ceil(lasts))
local fleet_size = redis.call('ZCARD', KEYS[1])
local answer = { tostring(fleet_size) }
-- Any replica may take this much without asking.
local even_share = 1 / fleet_size

-- How much of another replica's share cannot be given away. A small share of concurrency only slows
-- its growth, so every lease counts. A small share of a rate can cap it, so only the large ones do.
local function set_aside(rate, share, age)
  if rate == 0 then
    return age < holds and share or math.min(share, even_share)
  end
  return age < holds and share > even_share + 1e-6 and share or 0
end

local function settle(key, earlier, rate, used, owed, demand, held)
  if key ~= earlier and redis.call('EXISTS', key) == 0 and redis.call('EXISTS', earlier) == 1 then
    redis.call('RENAME', earlier, key)
  end
  local fields = redis.call('HGETALL', key)
  local replicas, all_demand, held_elsewhere, left = 1, demand, 0, 1
  for i = 1, #fields, 2 do
    local field = fields[i]
    local at, first, second, third = string.match(fields[i + 1], '(%S+) (%S+) ?(%S*) ?(%S*)')
    local age = math.max(now - at, 0)
    if field == 'bucket' then
      owed = math.max(first - age * rate, -SLACK * rate)
    elseif age > lasts then
      redis.call('HDEL', key, field)
    elseif field ~= replica then
      replicas = replicas + 1
      all_demand = all_demand + first * math.exp(-age / fades)
      held_elsewhere = held_elsewhere + second
      left = left - set_aside(rate, tonumber(third) or 0, age)
    end
  end
  owed = owed + used
  local by_demand = all_demand > 0 and demand / all_demand or 1 / replicas
  local share = math.min((1 - EVEN) * by_demand + EVEN / replicas, math.max(left, even_share))
  redis.call('HSET', key,
    'bucket', string.format('%.6f %.6f', now, owed),
    replica, string.format('%.6f %.6f %d %.6f', now, demand, held, share))
  local refill = rate > 0 and math.max(owed, 0) / rate or 0
  redis.call('EXPIRE', key, math.ceil(math.min(refill, LONGEST) + lasts))

  table.insert(answer, tostring(owed))
  table.insert(answer, tostring(share))
  table.insert(answer, tostring(held_elsewhere))
end

for report = 1, (#KEYS - 1) / 2 do
  local function number(n)
    return tonumber(ARGV[4 + 5 * (report - 1) + n])
  end
  settle(KEYS[2 * report], KEYS[2 * report + 1], number(1), number(2), number(3), number(4), number(5))
end
return answer
