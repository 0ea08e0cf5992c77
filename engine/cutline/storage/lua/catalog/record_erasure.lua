-- Records the start or the completion of an erasure.
--   KEYS[1]  the pending erasures
--   KEYS[2]  the times of all erasures, by digest
--   KEYS[3]  the ids of the journal databases
--   KEYS[4]  the erasures that those databases must apply, each a database id followed by an encoded id
--   ARGV     the encoded id, its digest and, only at the start, the key of a profile to delete ("" for none)
-- Reply: 0.
if ARGV[3] then
  redis.call(ARGV[3] == "" and "HSETNX" or "HSET", KEYS[1], ARGV[1], ARGV[3])
  -- Until the erasure is complete, its time is infinite, so that it covers data of any age.
  redis.call("ZADD", KEYS[2], "inf", ARGV[2])
  return 0
end
local time = redis.call("TIME")
redis.call("ZADD", KEYS[2], string.format("%d", time[1] * 1e6 + time[2]), ARGV[2])
for _, database_id in ipairs(redis.call("SMEMBERS", KEYS[3])) do
  redis.call("SADD", KEYS[4], database_id .. ARGV[1])
end
redis.call("HDEL", KEYS[1], ARGV[1])
return 0
