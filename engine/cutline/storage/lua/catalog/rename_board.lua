-- Moves a board's definition to an unused name in the catalog.
--   KEYS[1]  the catalog
--   ARGV     the old name, the definition expected under it, the new name, the new definition
-- Reply: the definition now stored under the new name, or "".
local stored = redis.call("HGET", KEYS[1], ARGV[3])
if not stored and redis.call("HGET", KEYS[1], ARGV[1]) == ARGV[2] then
  redis.call("HDEL", KEYS[1], ARGV[1])
  stored = ARGV[4]
end
if stored then
  -- Always write, so that a WAIT after a resend still covers the first attempt.
  redis.call("HSET", KEYS[1], ARGV[3], stored)
end
return stored or ""
