-- Stores an import record, unless the import history has changed since the caller read it.
--   KEYS[1]  the first shard's metadata
--   ARGV     the revision's field, the expected revision or "" for any, the record's field, the record
-- Reply: 1 if this call or an earlier attempt of it stored the record, else 0.
local revision, stored = unpack(redis.call("HMGET", KEYS[1], ARGV[1], ARGV[3]))
if ARGV[2] ~= "" and (revision or "0") ~= ARGV[2] then
  return stored == ARGV[4] and 1 or 0
end
redis.call("HSET", KEYS[1], ARGV[3], ARGV[4])
redis.call("HINCRBY", KEYS[1], ARGV[1], 1)
return 1
