-- Compares and sets a board's definition in the catalog.
--   KEYS[1]  the catalog
--   KEYS[2]  the dropped boards whose keys are still being deleted
--   KEYS[3]  the pending changes to the database's bans. See record_ban.lua.
--   ARGV     the name, the expected definition ("" for none), the new one ("" to drop), the board's id and,
--            for a new board, the number of the last ban change that it includes
-- Reply: the definition now stored, or "".
local current = redis.call("HGET", KEYS[1], ARGV[1]) or ""
if current ~= ARGV[2] or (current == "" and (redis.call("HGET", KEYS[3], "") or "") ~= ARGV[5]) then
  -- Rewrite an existing value, so that a WAIT after a resend still covers the first attempt.
  local key, field = KEYS[current == "" and 2 or 1], ARGV[current == "" and 4 or 1]
  local value = redis.call("HGET", key, field)
  if value then
    redis.call("HSET", key, field, value)
  end
  return current
elseif ARGV[3] == "" then
  redis.call("HSET", KEYS[2], ARGV[4], current)
  redis.call("HDEL", KEYS[1], ARGV[1])
else
  redis.call("HSET", KEYS[1], ARGV[1], ARGV[3])
end
return ARGV[3]
