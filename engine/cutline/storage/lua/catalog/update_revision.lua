-- Increases a shard's revision. It never creates one, so it cannot recreate a dropped board. The shard also
-- stores the definition, from which the catalog is recovered if a failover loses it there.
--   KEYS[1]  the revision key
--   KEYS[2]  the shard's metadata
--   ARGV     the revision, its definition
-- Reply: the shard's revision, or 0 if the shard does not exist.
local current, requested = tonumber(redis.call("GET", KEYS[1])), tonumber(ARGV[1])
if current and current < requested then
  redis.call("SET", KEYS[1], ARGV[1])
  redis.call("HSET", KEYS[2], "definition", ARGV[2])
end
return current and math.max(current, requested) or 0
