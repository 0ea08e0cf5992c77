-- Acquires, renews or releases a lease, which shows that the owner of a long task is still running.
--   KEYS[1]  the leases by name, each "TOKEN EXPIRY" with the expiry in milliseconds
--   ARGV     the name, the token, the duration in milliseconds (0 to release), and "wait" to fail if another
--            token has an unexpired lease
-- Reply: 1 on success, else 0.
local time = redis.call("TIME")
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local token, until_ms = string.match(redis.call("HGET", KEYS[1], ARGV[1]) or "", "(%S+) (%d+)")
if ARGV[4] == "wait" and token and token ~= ARGV[2] and tonumber(until_ms) > now_ms then
  return 0
elseif ARGV[3] == "0" then
  redis.call("HDEL", KEYS[1], ARGV[1])
else
  redis.call("HSET", KEYS[1], ARGV[1], string.format("%s %d", ARGV[2], now_ms + ARGV[3]))
end
return 1
