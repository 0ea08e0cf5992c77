-- Counts writes against each player's rate limit. A repeat of an idempotency key is not counted.
-- Keys and arguments: see shard.lua. KEYS[2 + n] is the counter of row n: a hash with the count and the
-- idempotency entries that were allowed.
-- Request: writes, seconds, and keys (each row's idempotency entry, or false).
-- Payload: for each row, false if it is allowed, or else the milliseconds until its window ends.
local shard = require("shard")
local idempotency = require("idempotency")

local request, waits_ms = shard.request, {}
for row, entry in ipairs(request.keys) do
  local counter, name = KEYS[2 + row], entry and cmsgpack.pack(entry[1], entry[2], entry[3] or 1)
  waits_ms[row] = false
  if
    not (entry and (redis.call("HEXISTS", counter, name) == 1 or idempotency.check_key(entry) == "same"))
  then
    if redis.call("HINCRBY", counter, "count", 1) > request.writes then
      waits_ms[row] = redis.call("PTTL", counter)
    elseif entry then
      redis.call("HSET", counter, name, 1)
    end
    redis.call("EXPIRE", counter, request.seconds, "NX")
  end
end
return cmsgpack.pack({ "ok", {}, waits_ms })
